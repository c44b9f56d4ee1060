"""The names of a column of labels.

They are stored in the column's field, so they go wherever it goes and end where it is replaced.
`datasets` keeps them in the schema's own metadata. They are moved from there when a file is read,
and written there for other libraries.
"""

import json
from collections.abc import Sequence

import pyarrow as pa

from cachepipe.arrow import features

Name = str | int | float | bool

_NAMES_KEY = b"cachepipe:labels"


def has_names(field: pa.Field) -> bool:
    return _NAMES_KEY in (field.metadata or ())


def names_in(field: pa.Field) -> list[Name] | None:
    return json.loads(field.metadata[_NAMES_KEY]) if has_names(field) else None


def with_names(field: pa.Field, names: Sequence[Name] | None) -> pa.Field:
    metadata = {key: each for key, each in (field.metadata or {}).items() if key != _NAMES_KEY}
    if names is not None:
        metadata[_NAMES_KEY] = json.dumps(list(names)).encode()
    return field.with_metadata(metadata) if metadata else field.remove_metadata()


def with_names_of(field: pa.Field, given: pa.Field | None) -> pa.Field:
    """Labels that are stored in another type of integer keep their names."""
    keeps = given is not None and has_names(given) and pa.types.is_integer(field.type)
    return with_names(field, names_in(given)) if keeps else field


def with_common_names(field: pa.Field, *both: pa.Field) -> pa.Field:
    """Name the labels only if both fields name them alike. A column of None has no say."""
    if not any(map(has_names, both)):
        return field
    first, *others = [names_in(each) for each in both if not pa.types.is_null(each.type)] or [None]
    return with_names(field, first if all(names == first for names in others) else None)


def names_in_fields(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Move the names of each `ClassLabel` into its column's field."""
    schema = batch.schema
    if b"ClassLabel" not in (schema.metadata or {}).get(features.KEY, b""):
        return batch
    stated, fields = features.stated(schema), []
    for field in schema:
        names = _class_names(stated.get(field.name))
        if names is not None and pa.types.is_integer(field.type):
            del stated[field.name]
            if list(map(str, names_in(field) or ())) != names:  # our own need not be text
                field = with_names(field, names)
        fields.append(field)
    return with_schema(batch, features.stating(pa.schema(fields, schema.metadata), stated))


def names_for_datasets(schema: pa.Schema) -> pa.Schema:
    """Also state each column of labels as a `ClassLabel`."""
    if not (named := list(filter(has_names, schema))):
        return schema
    stated = features.stated(schema)
    for field in named:
        names = list(map(str, names_in(field) or ()))
        stated[field.name] = {"names": names, "_type": "ClassLabel"}
    return features.stating(schema, stated)


def with_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(batch.columns, schema=schema)


def _class_names(feature: object) -> list[str] | None:
    if not (isinstance(feature, dict) and feature.get("_type") == "ClassLabel"):
        return None
    names = feature.get("names")
    return names if isinstance(names, list) else None
