"""Other libraries' model files: recognised by how they start, and read by their own loaders."""

import json
import re
from pathlib import Path
from typing import Any

from gbdt.runtime.extras import require

_JSON = rb'\s*\{\s*"(%s)"'
_STARTS = {
    ("LightGBM", "text"): rb"tree\r?\n",
    ("XGBoost", "json"): _JSON % b"learner",
    ("XGBoost", "ubj"): rb"\{L\x00{7}\x07learner",
    ("CatBoost", "cbm"): rb"CBM1",
    ("CatBoost", "json"): _JSON % b"ctr_data|features_info",
}


def peer_format(content: bytes) -> tuple[str, str] | None:
    """The library that wrote a file, and the format, whatever the file is called."""
    return next((found for found, start in _STARTS.items() if re.match(start, content)), None)


def load_peer(path: Path) -> Any:
    """The other library's own object for a file that it saved."""
    content = path.read_bytes()
    if (found := peer_format(content)) is None:
        raise ValueError(
            f"Cannot convert {path}: it is not what save_model writes in LightGBM (text), XGBoost "
            "(JSON, UBJSON) or CatBoost (cbm, JSON). Open a gbdt file with gbdt.load. Load any "
            "other file, such as a pickle, yourself, and pass the model."
        )
    name, form = found
    library = require(name.lower(), f"Converting {path}")
    try:
        if name == "LightGBM":
            return _load_lightgbm(library, content)
        if name == "XGBoost":
            return _load_xgboost(library, content)
        if form == "json":
            json.loads(content)  # CatBoost would read a file that is cut short as an empty model.
        return library.CatBoost().load_model(str(path), format=form)
    except Exception as error:  # The libraries' errors share no other base.
        raise ValueError(f"Cannot convert {path}: {name} cannot read it. {error}") from error


def _load_lightgbm(lightgbm: Any, content: bytes) -> Any:
    # LightGBM finds its trees by their byte offsets, and aborts the process if they are off.
    text = content.decode().replace("\r\n", "\n")
    if "\nend of parameters" not in text:
        raise ValueError("It is cut short.")
    return lightgbm.Booster(model_str=text)


def _load_xgboost(xgboost: Any, content: bytes) -> Any:
    booster = xgboost.Booster(model_file=bytearray(content))
    # The estimator that saved the file predicted with its best round. A Booster would use all.
    if booster.attr("scikit_learn") and booster.attr("best_iteration") is not None:
        return booster[: booster.best_iteration + 1]
    return booster
