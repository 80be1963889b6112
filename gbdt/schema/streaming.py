"""Learn and encode a stored table without ever holding more than a column or a batch of it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from gbdt.runtime.arrays import Floats
from gbdt.runtime.progress import track
from gbdt.schema.columns import blank
from gbdt.schema.kinds import Learned
from gbdt.schema.learning import ALONE, learn_columns, read_declared, read_header
from gbdt.schema.schema import Schema
from gbdt.table.sources import FEWEST_BATCH_ROWS, Source
from gbdt.table.table import Batch, StreamedTable
from gbdt.table.vectors import Plain


def learn_schema(
    source: Source,
    categorical_features: Iterable[str | int] | None,
    column_kinds: Mapping[Any, str] | None,
    verbose: bool | str,
) -> Schema:
    """The schema that `Schema.learn` would give."""
    header = read_header(source, ALONE)
    declared = read_declared(header, categorical_features, column_kinds)
    learned: dict[int, Learned] = {}
    for j in track(range(source.n_columns), verbose, "reading", " columns"):
        if j in declared or not _starts_with_floats(source.select([j])):
            found = learn_columns(header, source, [j], declared, ALONE)[j]
            learned[j] = found._replace(values=blank(0), derived_values=())
    return Schema.of(source, learned)


def _starts_with_floats(source: Source) -> bool:
    """If so, no later value could change how the column is read."""
    try:
        vector = next(source.batches(FEWEST_BATCH_ROWS)).read(0)
    except TypeError:  # Learning the column will name it.
        return False
    return isinstance(vector, Plain) and vector.values.dtype.kind == "f" and bool(vector.kinds)


def stream_table(schema: Schema, source: Source, *, warns: bool) -> StreamedTable:
    """The values that `Schema.encode` would give."""
    found_at = schema.match(source, schema.ignored)

    def column(position: int) -> Floats:
        if pair := schema.pairs.get(position):
            return pair.compute([*map(column, pair.sources)])
        if schema.sources[position] in schema.ignored:
            return blank(source.n_rows)
        values, start = np.zeros(source.n_rows, np.float32), 0
        for batch in source.select([found_at[schema.sources[position]]]).batches():
            part = schema.encode_column(position, batch)
            values = values.astype(np.result_type(values, part), copy=False)
            values[start : start + len(part)] = part
            start += len(part)
        return values

    def batches() -> Iterator[Batch]:
        start, quiet = 0, set() if warns else set(range(schema.n_columns))
        for batch in source.select([j for j in found_at if j >= 0]).batches():
            yield np.arange(start, start + batch.n_rows), schema.encode_source(batch, quiet)
            start += batch.n_rows

    return StreamedTable(source.n_rows, schema.n_encoded, column, batches)
