"""Joining shards into one dataset, by linking their files wherever that is possible."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from cachepipe.arrow import types
from cachepipe.arrow.conflicts import first_row_with
from cachepipe.arrow.schema import AllRows, RowConflict, RowType, conform, rows_before
from cachepipe.arrow.sparse import SparseKeys
from cachepipe.engine.build.shards.index import Shard
from cachepipe.engine.build.shards.shard_files import Located
from cachepipe.threads import checkpoint
from cachepipe.writer.row_files import SMALLEST_WHOLE_BATCH, RowFiles, may_stay, same_schema

# Below so many shards, one of this size gets files of its own, which later builds link. The size
# grows with their number, since a reader maps every file.
_OWN_FILE_BYTES = ((256, 2**14), (4096, 2**18), (float("inf"), 2**23))
_LISTED_INPUTS = (
    "downloads",
    "extractions",
    "results",
)  # the others are of one manifest or machine


class Assembly:
    """Takes the shards in order, so that a conflict of types is reported as soon as it is known.

    `place_of_row(position, shard, row)` names where a shard's row came from. `typed_names` are the
    columns whose types were given.
    """

    def __init__(
        self,
        place_of_row: Callable[[int, Shard, int], str],
        typed_names: Collection[str],
    ) -> None:
        self.type, self.rows = RowType(), 0
        self._place_of_row, self._sparse = place_of_row, SparseKeys(typed_names)
        self._shards: list[Located] = []

    def add(self, located: Located) -> None:
        known, schema = self.type.schema, located.shard.type.schema
        self._shards.append(located)
        if schema is not None:
            try:
                self.type = widened_by(self.type, located.shard, self._all_rows)
            except RowConflict as conflict:
                at_its_row = conflict.shifted(first_row_in(located.batches(), conflict))
                raise self._placed(at_its_row, len(self._shards) - 1, self.rows) from None
            if known is None or known != self.type.schema:
                batch = next(own_rows(located.batches(), located.shard))
                self._sparse.check_batch(known, self.type.schema, batch)
        self.rows += located.shard.rows

    def misfit(self, located: Located) -> RowType | None:
        def all_rows() -> Iterator[pa.RecordBatch]:
            yield from self._all_rows()
            yield from own_rows(located.batches(), located.shard)

        return None if fits(self.type, located.shard, all_rows) else self.type

    def _all_rows(self) -> Iterator[pa.RecordBatch]:
        for located in self._shards:
            yield from own_rows(located.batches(), located.shard)

    def _placed(self, conflict: RowConflict, position: int, start: int) -> RowConflict:
        """Give a conflict in the shard that begins at row `start` its number, file and line."""
        place = self._place_of_row(position, self._shards[position].shard, conflict.row)
        return conflict.at(place).shifted(start)

    def write(self, files: RowFiles) -> list[Shard]:
        """Write the dataset's files. Return the shards that a later build can take from them."""
        index: list[Shard] = []
        start = 0
        for group in self._groups():
            checkpoint()
            is_linked = self._link(group, files, is_first=not start)
            for located in group:
                shard = located.shard
                if not is_linked:
                    try:
                        copy_rows(located.batches(), shard, files, self.type.schema)
                    except RowConflict as conflict:
                        raise self._placed(conflict, len(index), start) from None
                inputs = tuple(each for each in shard.inputs if each.kind in _LISTED_INPUTS)
                index.append(replace(shard, start=start, inputs=inputs))
                start += shard.rows
            files.end_file()
        return [shard for shard in index if is_recoverable(shard, self.type.schema)]

    def _groups(self) -> Iterator[list[Located]]:
        """Yield the shards that share files.

        Whether a small shard ends a file depends on its own key and size. So adding a source
        changes one group, and the others are linked as they were.
        """
        is_small = sum(each.shard.size for each in self._shards) < SMALLEST_WHOLE_BATCH
        kinds = self.type.schema.types if self.type.schema else ()
        if is_small and not all(types.is_text(kind) or types.is_bytes(kind) for kind in kinds):
            yield self._shards  # one block, which `to_numpy` can share
            return
        own_file = next(size for most, size in _OWN_FILE_BYTES if len(self._shards) < most)
        group: list[Located] = []
        for located in self._shards:
            shard = located.shard
            if group and shard.size >= own_file:
                yield group
                group = []
            group.append(located)
            if int(shard.source[:8], 16) / 16**8 < shard.size / own_file:
                yield group
                group = []
        if group:
            yield group

    def _link(self, group: list[Located], files: RowFiles, *, is_first: bool) -> bool:
        """Link the group's files, if they hold just its rows, in the dataset's types."""
        filled = [each for each in group if each.shard.rows]
        if not filled:
            return True
        holder, stop = filled[0].holder, filled[0].shard.start
        for each in filled:
            if each.holder is not holder or each.shard.start != stop:
                return False
            stop = each.shard.stop
        found = holder.whole_files(filled[0].shard.start, stop)
        if not found or not all(
            may_stay(file.schema, self.type.schema, is_first=is_first and not number)
            and file.info.size <= 2 * files.file_bytes
            for number, (_, file) in enumerate(found)
        ):
            return False
        for folder, file in found:
            files.adopt(folder, file)
        return True


def widened_by(known: RowType, shard: Shard, all_rows: AllRows | None = None) -> RowType:
    """Return the type that also holds a shard's rows, or raise `RowConflict`."""
    schema, shape, unfilled = shard.type
    if schema is None:
        return known
    no_rows = pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema)
    return known.widened(no_rows, shape, all_rows, unfilled)


def fits(known: RowType, shard: Shard, all_rows: AllRows) -> bool:
    try:
        widened_by(known, shard, all_rows)
    except RowConflict:
        return False
    return True


def is_recoverable(shard: Shard, stored: pa.Schema) -> bool:
    """Whether a shard's rows can be had again, as they were, from a dataset of that schema.

    Widening loses nothing, except where JSON became structs: those hide which keys were absent.
    """
    special = types.special_fields(shard.type.schema) if shard.type.schema else ()
    fields = (field for field in special if field.name not in shard.type.unfilled)
    return all(_keeps_json(field.type, stored.field(field.name).type) for field in fields)


def _keeps_json(own: pa.DataType, stored: pa.DataType) -> bool:
    if types.is_json(stored) or not types.holds_json(own):
        return True
    if pa.types.is_struct(own):
        return all(_keeps_json(field.type, stored.field(field.name).type) for field in own)
    return not types.is_json(own) and _keeps_json(own.field(0).type, stored.field(0).type)


def own_rows(batches: Iterable[pa.RecordBatch], shard: Shard) -> Iterator[pa.RecordBatch]:
    """Yield a shard's rows in its own types, which an earlier dataset may have widened."""
    own: pa.Schema = shard.type.schema
    for batch in batches:
        yield batch if same_schema(batch.schema, own) else conform(batch.select(own.names), own)


def copy_rows(
    batches: Iterable[pa.RecordBatch], shard: Shard, files: RowFiles, schema: pa.Schema
) -> None:
    """Write a shard's rows under the dataset's types."""
    rows = 0
    for batch in batches:
        if not same_schema(batch.schema, schema):
            # The source that widened its types may be gone.
            [batch] = own_rows([batch], shard)
        with rows_before(rows):
            files.add_as(batch, schema)
        rows += len(batch)


def first_row_in(batches: Iterable[pa.RecordBatch], conflict: RowConflict) -> int:
    """Return the first row of a shard that has a value in the field that conflicts."""
    if conflict.column is None:
        return 0
    rows = 0
    for batch in batches:
        if (row := first_row_with(batch.column(conflict.column), conflict.path)) is not None:
            return rows + row
        rows += len(batch)
    return 0
