"""Targets, class labels, weights and offsets, from any container."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gbdt.dataset.spelled import with_numbers
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.rows import Rows
from gbdt.table.levels import canonical, object_array, sort_levels
from gbdt.table.sources import Source, is_column, open_table, read_columns
from gbdt.table.vectors import Coded, Plain, Vector, read_array

MOST_CLASSES = 10_000  # Training holds several numbers for each row and class.


def read_numbers(values: Any, name: str, n_rows: int) -> Doubles:
    """Return finite numbers shaped ``(n_rows,)``, or ``(n_rows, k)`` for several columns.

    The result may share memory with ``values``: never write to it.
    """
    return _as_numbers(_read(with_numbers(values), name, n_rows), name)


def _as_numbers(
    vectors: list[Vector],
    name: str,
    remedy: str = "Convert them to numbers, or fit a classifier if they are class labels.",
) -> Doubles:
    for vector in vectors:
        if others := vector.kinds - {"number"}:
            raise ValueError(
                f"{name} must hold numbers, but holds {' and '.join(sorted(others))} values. "
                + remedy
            )
    try:
        columns = [vector.floats() for vector in vectors]
    except OverflowError:
        raise ValueError(f"{name} holds an integer too large for float64. Rescale it.") from None
    joined = columns[0] if len(columns) == 1 else np.column_stack(columns)
    numbers = np.ascontiguousarray(joined, np.float64)
    if not np.isfinite(numbers).all():
        where = np.argwhere(~np.isfinite(numbers))[0].tolist()
        found = "NaN or missing" if np.isnan(numbers[tuple(where)]) else "infinite"
        raise ValueError(
            f"{name} must be finite, but {name}{where} is {found}. Drop or mend such rows."
        )
    return numbers


def read_weights(
    values: Any, n_rows: int, name: str = "sample_weight", rows: Rows | None = None
) -> Doubles:
    """Return one weight per row: none negative, and at least one positive."""
    weights = read_numbers(values, name, n_rows)
    if weights.ndim != 1:
        raise ValueError(f"{name} must hold one number per row, but its shape is {weights.shape}.")
    if (negative := np.flatnonzero(weights < 0)).size:
        row = negative[0]
        raise ValueError(
            f"{name} must not be negative, but {name}[{row}] is {weights[row]:g}. "
            "Use 0 to leave a row out."
        )
    if not (rows or Rows(n_rows)).communicator.max(weights.any()):
        raise ValueError(f"Every weight in {name} is zero. Give some row a positive weight.")
    return weights


def read_lifetimes(y: Any, name: str, n_rows: int, rows: Rows) -> Doubles:
    """Return two columns: a time from 0 up, and 1 if the event was seen then or 0 if it was not."""
    if isinstance(y, np.ndarray) and y.dtype.names:  # scikit-survival puts a boolean event first.
        fields = sorted(y.dtype.names, key=lambda field: y.dtype[field].kind == "b")
        y = open_table({field: y[field] for field in fields})
    vectors = _read(with_numbers(y), name, n_rows)
    if len(vectors) != 2:
        raise ValueError(
            f"For survival, {name} needs two columns, the time and whether the event was seen, but "
            f"it has {len(vectors)}. Pass both, as in y=['time', 'event']."
        )
    numbers = _as_numbers(
        vectors, name, "Give the time as a number, such as days, and the event as 0 or 1."
    )
    (time, event), is_flag = numbers.T, (numbers == 0) | (numbers == 1)
    if (odd := np.flatnonzero(~is_flag[:, 1])).size:
        remedy = "Use 1 or True where the event was seen, and 0 or False where the row is censored."
        if is_flag[:, 0].all():
            remedy = "The columns look swapped: put the time first."
        raise ValueError(
            f"{name}'s second column, the event, must be 0 or 1, but in row {odd[0]} it is "
            f"{event[odd[0]]:g}. {remedy}"
        )
    if (odd := np.flatnonzero(time < 0)).size:
        raise ValueError(
            f"{name}'s first column, the time, must not be negative, but in row {odd[0]} it is "
            f"{time[odd[0]]:g}. Mark a censored row by an event of 0, not by its sign."
        )
    if not rows.communicator.max(event.any()):
        raise ValueError(
            f"{name} has no event: its second column is all 0. Use 1 where the event was seen."
        )
    return numbers


def has_several_columns(y: Any) -> bool:
    if isinstance(y, list | tuple):
        return bool(y) and is_column(y[0]) and len(y[0]) > 1
    if isinstance(y, Source):
        return y.n_columns > 1
    shape: tuple[int, ...] = getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def read_label_flags(y: Any, name: str, n_rows: int) -> Doubles:
    """Return a multi-label target: for each row and label, 0 or 1."""
    remedy = (
        "Several columns are labels that a row has (1) or lacks (0). Pass classes as one column, "
        "or probabilities with loss='cross_entropy'."
    )
    flags = _as_numbers(_read(y, name, n_rows), name, remedy)
    if (odd := np.argwhere((flags != 0) & (flags != 1))).size:
        raise ValueError(f"{name}{odd[0].tolist()} is {flags[tuple(odd[0])]:g}. {remedy}")
    return flags


def read_labels(
    y: Any, n_rows: int, rows: Rows | None = None
) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Return the sorted classes, and each row's position among them."""
    vector = _read_label_column(y, "y", n_rows)
    classes, codes = _find_classes(vector)
    if len(found := (rows or Rows(n_rows)).communicator.gather(classes)) > 1:
        are_alike = len({each.dtype.kind for each in found}) == 1
        labels = np.concatenate(found, dtype=None if are_alike else object)
        own, (classes, _) = classes, _find_classes(_read_label_column(labels, "y", len(labels)))
        codes = encode_labels(own, classes, "y", len(own))[codes]
    if not (isinstance(vector, Coded) and vector.is_category):
        _check_discrete(classes)
    if len(classes) < 2:
        raise ValueError(
            f"A classifier needs two classes or more, but y holds only one class: {classes[0]}. "
            "Add rows of another class."
        )
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"A classifier takes at most {MOST_CLASSES:,} classes, but y holds {len(classes):,}. "
            "Fit a regressor if y is a quantity, or merge the rare classes."
        )
    return classes, codes


def encode_labels(y: Any, classes: NDArray[Any], name: str, n_rows: int) -> NDArray[np.intp]:
    """Return each row's position in ``classes``, matching by value."""
    if isinstance(y, Source) and classes.dtype.kind == "U":
        y = y.as_written()
    vector = _read_label_column(y, name, n_rows).coded()
    codes = _positions(vector, classes)
    if (unseen := np.flatnonzero(codes < 0)).size:
        row = unseen[0]
        raise ValueError(
            f"{name}[{row}] is {vector.objects[vector.codes[row]]!r}, a label that was not seen "
            f"in training. The classes are {classes}. Drop such rows, or train on that class too."
        )
    return codes


def same_labels(y: Any, predicted: NDArray[Any], classes: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each row's label is the predicted one, matching by value."""
    given = _read_label_column(y, "y", len(predicted)).coded()
    if given.kinds.isdisjoint(read_array(classes).kinds):
        raise ValueError(
            f"y holds {' and '.join(sorted(given.kinds))} values, but the classes are {classes}. "
            "Pass the same kind of labels as at fit."
        )
    return np.equal(_positions(given, classes), _positions(read_array(predicted).coded(), classes))


def read_groups(values: Any, name: str, n_rows: int, rows: Rows) -> NDArray[np.intp]:
    """Number each row's group by the sorted order of the ids."""
    vector = _read_label_column(values, name, n_rows)
    if isinstance(vector, Plain):
        ids, codes = np.unique(vector.values, return_inverse=True)
    else:
        ids = sort_levels(vector.levels)
        codes = _positions(vector, ids)
    if len(found := rows.communicator.gather(ids)) == 1:
        return codes
    every = sort_levels(level for each in found for level in read_array(each).coded().levels)
    return _positions(read_array(ids).coded(), every)[codes]


def _read(values: Any, name: str, n_rows: int) -> list[Vector]:
    if values is None:
        raise ValueError(f"Fitting requires {name} to be passed, but the target {name} is None.")
    if isinstance(values, np.ndarray) and values.dtype.names:
        raise TypeError(
            f"{name} is a structured array, which only the y of loss='cox' or 'aft' may be. "
            "Choose one of those, or pass plain columns."
        )
    vectors = read_columns(values, name)
    if not vectors or len(vectors[0]) != n_rows:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: X has {n_rows} rows and {name} "
            f"has {len(vectors[0]) if vectors else 0}. Pass one value for each row."
        )
    return vectors


def _read_label_column(y: Any, name: str, n_rows: int) -> Vector:
    vector, *others = _read(y, name, n_rows)
    if others:
        raise ValueError(
            f"{name} should be a 1d array with a label per row, but has {len(others) + 1} "
            "columns. Pass the labels themselves. Multi-label targets need loss='log_loss'."
        )
    if (missing := np.flatnonzero(vector.missing())).size:
        raise ValueError(
            f"Every row needs a label, but {name}[{missing[0]}] is NaN or missing. Drop such rows."
        )
    return vector


def _find_classes(vector: Vector) -> tuple[NDArray[Any], NDArray[np.intp]]:
    if isinstance(vector, Plain):
        classes = np.unique(vector.values)
        return classes.astype(classes.dtype.newbyteorder("=")), classes.searchsorted(vector.values)
    label_of = dict(zip(vector.levels, vector.objects, strict=True))
    classes = _label_array([label_of[level] for level in sort_levels(label_of)])
    return classes, _positions(vector, classes)


def _positions(vector: Coded, classes: NDArray[Any]) -> NDArray[np.intp]:
    """Each row's position in ``classes``, or -1."""
    position_of = {canonical(label): position for position, label in enumerate(classes)}
    return np.array([position_of.get(level, -1) for level in vector.levels], np.intp)[vector.codes]


def _label_array(labels: list[Any]) -> NDArray[Any]:
    """Use a NumPy dtype where it changes no label, and objects otherwise."""
    if all(isinstance(label, np.datetime64 | np.timedelta64) for label in labels):
        return np.array(labels)
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    types = set(map(type, labels))
    if types in ({str}, {bytes}) or types <= {bool, int, float}:
        array = np.array(labels)
        if array.tolist() == labels:
            return array
    return object_array(labels)


def _check_discrete(classes: NDArray[Any]) -> None:
    for label in classes if classes.dtype.kind in "fO" else ():
        if isinstance(canonical(label), float):  # Whole numbers become int.
            raise ValueError(
                f"Unknown label type: continuous. y holds {label}, but numeric class labels must "
                "be whole numbers. Fit a regressor (for probabilities, with loss='cross_entropy'), "
                "or convert the labels to text."
            )
