"""Optional libraries, imported when a feature first needs them."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any


def require(module: str, feature: str) -> Any:
    """Import ``module``, or say that ``feature`` needs it and how to get it."""
    library = module.partition(".")[0]
    if find_spec(library) is None:
        message = f"{feature} needs {library}. Run `pip install {library}`."
        raise ModuleNotFoundError(message, name=library)
    return import_module(module)
