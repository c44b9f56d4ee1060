"""The names of a column of labels.

They are stored in the column's field, so they go wherever it goes and end where it is replaced.
`datasets` keeps them in the schema's own metadata. They are moved from there when a file is read,
and written there for other libraries.
"""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

Name = str | int | float | bool

_NAMES_KEY = b"cachepipe:labels"
_DATASETS_KEY = b"huggingface"


def has_names(field: pa.Field) -> bool:
    return _NAMES_KEY in (field.metadata or ())


def names_in(field: pa.Field) -> list[Name] | None:
    return json.loads(field.metadata[_NAMES_KEY]) if has_names(field) else None


def with_names(field: pa.Field, names: Sequence[Name] | None) -> pa.Field:
    metadata = {key: each for key, each in (field.metadata or {}).items() if key != _NAMES_KEY}
    if names is not None:
        metadata[_NAMES_KEY] = json.dumps(list(names)).encode()
    return field.with_metadata(metadata) if metadata else field.remove_metadata()


def with_common_names(field: pa.Field, *both: pa.Field) -> pa.Field:
    """Name the labels only if both fields name them alike. A column of None has no say."""
    if not any(map(has_names, both)):
        return field
    first, *others = [names_in(each) for each in both if not pa.types.is_null(each.type)] or [None]
    return with_names(field, first if all(names == first for names in others) else None)


def names_in_fields(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Move the names of each `ClassLabel` into its column's field."""
    schema = batch.schema
    if b"ClassLabel" not in (schema.metadata or {}).get(_DATASETS_KEY, b""):
        return batch
    document, fields = _document_in(schema), []
    features = document["info"]["features"]
    for field in schema:
        names = _class_names(features.get(field.name))
        if names is not None and pa.types.is_integer(field.type):
            del features[field.name]
            if list(map(str, names_in(field) or ())) != names:  # our own need not be text
                field = with_names(field, names)
        fields.append(field)
    return with_schema(batch, pa.schema(fields, _metadata_with(schema, document)))


def names_for_datasets(schema: pa.Schema) -> pa.Schema:
    """Also state each column of labels as a `ClassLabel`."""
    if not (named := list(filter(has_names, schema))):
        return schema
    document = _document_in(schema)
    for field in named:
        names = list(map(str, names_in(field) or ()))
        document["info"]["features"][field.name] = {"names": names, "_type": "ClassLabel"}
    return schema.with_metadata(_metadata_with(schema, document))


def with_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(batch.columns, schema=schema)


def _class_names(feature: object) -> list[str] | None:
    if not (isinstance(feature, dict) and feature.get("_type") == "ClassLabel"):
        return None
    names = feature.get("names")
    return names if isinstance(names, list) else None


def _document_in(schema: pa.Schema) -> dict[str, Any]:
    try:
        document: dict[str, Any] = json.loads((schema.metadata or {})[_DATASETS_KEY])
        if isinstance(document["info"]["features"], dict):
            return document
    except (LookupError, TypeError, ValueError):
        pass
    return {"info": {"features": {}}}


def _metadata_with(schema: pa.Schema, document: dict[str, Any]) -> dict[bytes, bytes]:
    return {**(schema.metadata or {}), _DATASETS_KEY: json.dumps(document).encode()}
