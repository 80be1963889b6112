"""Run an exported model in ONNX Runtime, or in treelite's own predictor."""

import onnx
import onnxruntime
import treelite


def open_onnx(model, folder):
    model.to_onnx(folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


def run_treelite(model, X, **options):
    return treelite.gtil.predict(model.to_treelite(**options), model.encode(X), nthread=1).squeeze()
