"""Load each vector kernel at the best level for this CPU, under its plain module name."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec

# A kernel follows the kernels that it cimports.
VECTOR_KERNELS = [
    "kernels.sums",
    "kernels.sweep",
    "kernels.predictor",
    "kernels.shap",
    "kernels.derivatives",
    "kernels.gradients",
    "kernels.partition",
    "kernels.histogram",
    "kernels.ranking",
    "kernels.sampling",
    "_splitter",
]

if find_spec("gbdt.kernels.cpu") is None:
    raise ImportError(
        f"Python found gbdt's unbuilt source folder, {os.path.dirname(__file__)}, which has no "
        "compiled kernels. Install the package with `pip install .`, then start Python from "
        "another folder or as `python -P`."
    )


def _choose_level() -> str:
    # Importing a level that the CPU lacks kills the process, so ask before importing.
    usable = [
        level
        for level in import_module("gbdt.kernels.cpu").supported_levels()
        if all(find_spec(f"gbdt.{kernel}_{level}") for kernel in VECTOR_KERNELS)
    ]
    level: str = os.environ.get("GBDT_CPU_LEVEL", usable[-1])
    if level not in usable:
        raise ImportError(f"GBDT_CPU_LEVEL={level!r} cannot run here. Choose from {usable}.")
    return level


CPU_LEVEL = _choose_level()

for _kernel in VECTOR_KERNELS:
    sys.modules[f"gbdt.{_kernel}"] = import_module(f"gbdt.{_kernel}_{CPU_LEVEL}")
