"""Map a model over the partitions of a Dask collection."""

from typing import Any

import dask
import dask.array
import numpy as np

from gbdt.dask.pairing import is_array, is_constant, pair
from gbdt.model.model import Model

METHODS = ("predict", "predict_proba", "predict_raw", "predict_interval", "apply", "shap_values")


def predict(model: Model, X: Any, *, method: str = "predict", offset: Any = None) -> Any:
    """Return a lazy Dask array of the model's ``method`` on each partition of ``X``.

    ``X`` is a Dask array or DataFrame, and ``offset`` names its column or is partitioned as it is.
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be a gbdt.Model, as an estimator's model_ is: {model!r}.")
    if method not in METHODS:
        raise ValueError(f"method must be one of {list(METHODS)}, but it is {method!r}.")
    partitions = pair({"X": X, "offset": offset})
    # A row of missing values tells the shape and type of the result, and whether there can be one.
    blank = {model.schema.label(j): None for j in range(model.schema.n_columns)}
    zeros: Any = None
    if offset is not None:
        zeros = 0 if is_constant(offset) else np.zeros((1, *offset.shape[1:]))
    example = getattr(model, method)(blank, offset=zeros)
    shared = dask.delayed(model, traverse=False)  # One copy for each worker.
    sizes = X.chunks[0] if is_array(X) else [np.nan] * len(partitions)
    results = [
        dask.array.from_delayed(
            dask.delayed(_apply)(shared, method, partition),
            (size, *example.shape[1:]),
            example.dtype,
        )
        for partition, size in zip(partitions, sizes, strict=True)
    ]
    return dask.array.concatenate(results)


def _apply(model: Model, method: str, partition: dict[str, Any]) -> Any:
    return getattr(model, method)(**partition)
