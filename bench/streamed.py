"""The `streamed` suite: fits straight from a Parquet file, whose rows are never in memory."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from contenders import train_gbdt
from generated import continuous
from protocol import Case, Contender, Fitted, Settings, Split

PART_ROWS, N_COLUMNS = 1_000_000, 28


@dataclass(frozen=True)
class ParquetFile:
    folder: tempfile.TemporaryDirectory[str]
    shape: tuple[int, int]

    def __fspath__(self) -> str:
        return os.path.join(self.folder.name, "rows.parquet")


def on_disk(n_rows: int) -> list[Split]:
    """The labels are the file's last column."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = ParquetFile(tempfile.TemporaryDirectory(), (n_rows, N_COLUMNS))
    schema = pa.schema({f"x{j}": pa.float32() for j in range(N_COLUMNS)} | {"label": pa.int64()})
    with pq.ParquetWriter(os.fspath(file), schema, use_dictionary=False) as writer:
        for seed in range(n_rows // PART_ROWS):
            (part,) = continuous(PART_ROWS, N_COLUMNS, seed=seed)
            writer.write_table(pa.table([*part.X.T, part.y], schema=schema))
    return [replace(part, X=file, y=np.empty(0))]


def fit_from_disk(split: Split, settings: Settings, whole: bool = False) -> Fitted:
    """Default settings, cut off after ``settings.trees`` rounds."""
    import pyarrow.parquet as pq

    import gbdt

    def train(X: object, y: object, **parameters: object) -> object:
        if isinstance(X, ParquetFile):  # The warm-up's is not.
            X, y = pq.read_table(os.fspath(X)) if whole else X, "label"
        return gbdt.train(X, y, **parameters)

    callbacks = [lambda progress: progress.round >= settings.trees]
    return train_gbdt(split, settings, train, callbacks=callbacks)


def cases() -> Iterator[Case]:
    ours = (Contender("gbdt streamed", "pyarrow", fit_from_disk),)
    peers = (Contender("gbdt read whole", "pyarrow", partial(fit_from_disk, whole=True)),)
    for size, n_rows in [("3m", 3_000_000), ("30m", 30_000_000)]:
        load = partial(on_disk, n_rows)
        yield Case(f"streamed/{size}", load, ours, peers, Settings(trees=5), memory=True)
