"""An estimator's constructor arguments as JSON. Like the rest of a file, they are only data."""

import dataclasses
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from gbdt.losses import BY_NAME
from gbdt.model.labels_json import label_from_json, label_to_json


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """Stands in for an argument that a file could not hold, so that a refit can be refused."""

    description: str


def setting_to_json(value: Any) -> Any:
    """Describe an argument. If any part of it is code, all of it comes back as `Unsaved`."""
    try:
        return _to_json(value)
    except TypeError:
        return {"unsaved": _describe(value)}


def setting_from_json(data: Any) -> Any:
    """Invert `setting_to_json`, raising ValueError or TypeError for what it would not write."""
    match data:
        case None:
            return None
        case list():
            return list(map(setting_from_json, data))
        case {"tuple": list(items)}:
            return tuple(setting_from_json(items))
        case {"dict": list(pairs)}:
            return dict(setting_from_json(pairs))
        case {"ticks": int(ticks), "dtype": str(dtype)} if np.dtype(dtype).kind in "mM":
            return np.int64(ticks).astype(dtype)
        case {"loss": str(name), "settings": dict(settings)} if name in BY_NAME:
            return BY_NAME[name](**{key: setting_from_json(v) for key, v in settings.items()})
        case {"unsaved": str(description)}:
            return Unsaved(description)
    return label_from_json(data)


def _to_json(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, Unsaved):
        return {"unsaved": value.description}
    if type(value) in BY_NAME.values():  # A subclass may behave differently.
        names = [field.name for field in dataclasses.fields(value) if field.init]
        settings = {name: _to_json(getattr(value, name)) for name in names}
        return {"loss": value.name, "settings": settings}
    if isinstance(value, Mapping):
        return {"dict": [[_to_json(key), _to_json(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": list(map(_to_json, value))}
    if isinstance(value, list | range | Set) or getattr(value, "ndim", 0) == 1:
        return list(map(_to_json, value))
    if hasattr(value, "asm8"):  # A pandas timestamp or duration.
        value = value.asm8
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"ticks": int(value.astype(np.int64)), "dtype": value.dtype.str}
    return label_to_json(value.item() if isinstance(value, np.generic) else value)


def _describe(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_describe, value))}]"
    return value if isinstance(value, str) else getattr(value, "__name__", type(value).__name__)
