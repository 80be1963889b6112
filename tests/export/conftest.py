"""The fixture ``engine`` runs a model's export on a frame, in ONNX Runtime or a database."""

from contextlib import ExitStack
from functools import cache

import numpy as np
import pandas as pd
import pytest
from runtimes import DIALECTS, connect, fetch, onnx_inputs, open_onnx, store


class Database:
    def __init__(self, name, connection):
        self.name, self.connection = name, connection

    def run(self, model, frame):
        store(self.connection, frame.assign(row=np.arange(len(frame))))
        found = fetch(self.connection, model.to_sql("t", dialect=self.name, keep=["row"]))
        found = found.sort_values("row")
        starts = {"prediction": "prediction", "probabilities": "probability", "raw": "raw"}
        parts = {name: found.filter(regex=f"^{start}") for name, start in starts.items()}
        return {name: x.squeeze(axis=1).to_numpy() for name, x in parts.items() if x.shape[1]}

    def refuses(self, model, frame):
        return pd.isna(self.run(model, frame)["prediction"])


class Runtime:
    name = "onnx"

    def __init__(self, folder):
        self.folder = folder

    def run(self, model, frame):
        session = open_onnx(model, self.folder, inputs="columns")
        inputs = onnx_inputs(session, frame)
        if model.needs_offset:
            inputs["offset"] = frame[["offset"]].to_numpy()
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, inputs), strict=True))

    def refuses(self, model, frame):
        session, refused = open_onnx(model, self.folder, inputs="columns"), []
        for row in range(len(frame)):
            try:
                refused.append(not session.run(None, onnx_inputs(session, frame[row : row + 1])))
            except Exception as error:
                refused.append("cannot read as gbdt does" in str(error))
        return np.array(refused)


@pytest.fixture(scope="session")
def databases():
    with ExitStack() as stack:
        yield cache(lambda name: Database(name, stack.enter_context(connect(name))))


@pytest.fixture(params=["onnx", *DIALECTS])
def engine(request, databases, tmp_path):
    return Runtime(tmp_path) if request.param == "onnx" else databases(request.param)
