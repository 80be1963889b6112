"""Load each vector kernel at the best level for this CPU, under its plain module name."""

import os
import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

if find_spec("gbdt.runtime.cpu") is None:
    raise ImportError(
        f"Python found gbdt's unbuilt source folder, {Path(__file__).parents[1]}, which has no "
        "compiled kernels. Install the package with `pip install .`, then start Python from "
        "another folder or as `python -P`."
    )


def _choose_level() -> str:
    # Importing a level that the CPU lacks kills the process, so ask before importing.
    supported = import_module("gbdt.runtime.cpu").supported_levels()
    usable = [level for level in supported if find_spec(f"gbdt._splitter_{level}")]
    if not usable:
        raise ImportError(
            f"This copy of gbdt was built only for newer CPUs. This one runs {supported}. "
            "Build it on this machine, with pip's `--no-cache-dir`."
        )
    level: str = os.environ.get("GBDT_CPU_LEVEL", usable[-1])
    if level not in usable:
        raise ImportError(
            f"GBDT_CPU_LEVEL={level!r} is not built or cannot run here. Choose from {usable}."
        )
    return level


CPU_LEVEL = _choose_level()


class _VectorKernels(MetaPathFinder, Loader):
    """Asked last, and so only for a name that no file has."""

    def find_spec(self, name: str, *_where: Any) -> ModuleSpec | None:
        is_plain_name = name.startswith("gbdt.") and not name.endswith(CPU_LEVEL)
        is_kernel = is_plain_name and find_spec(f"{name}_{CPU_LEVEL}")
        return ModuleSpec(name, self) if is_kernel else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"{module.__name__}_{CPU_LEVEL}")


sys.meta_path.append(_VectorKernels())
