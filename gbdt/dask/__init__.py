"""Train and predict on a Dask cluster. The model is the one that `gbdt.train` would give."""

from importlib.util import find_spec

if find_spec("dask") is None or find_spec("distributed") is None:
    raise ModuleNotFoundError(
        'gbdt.dask needs Dask. Run `pip install "dask[array,dataframe,distributed]"`.', name="dask"
    )

from gbdt.dask.prediction import predict
from gbdt.dask.training import WorkersLostError, train

__all__ = ["WorkersLostError", "predict", "train"]
