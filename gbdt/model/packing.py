"""Long arrays in few bytes, with every bit kept. docs/model-format.md specifies the result."""

import base64
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

_INTEGERS = ("<i1", "<i2", "<i4")
_FLOAT = "<f8"

# A stream unpacks to at most this many times its size, plus the allowance. So memory follows a
# file's size, whatever the file claims.
MOST_EXPANSION, ALLOWANCE = 32, 2**16
_EMPTY_BLOCK = b"\x00\x00\x00\xff\xff"  # Of a zlib stream, whose header takes two bytes.


def pack(values: NDArray[Any]) -> dict[str, Any]:
    """Numbers that mostly repeat, such as thresholds, become positions in a table."""
    if values.dtype.kind != "f":
        reach = max(values.max(initial=0), ~values.min(initial=0))
        return _deflate(values, next(kind for kind in _INTEGERS if reach <= np.iinfo(kind).max))
    table, positions = np.unique(values.view(np.int64), return_inverse=True)  # -0 is not 0.
    if 2 * len(table) >= len(values):
        return _deflate(values, _FLOAT)
    return pack(positions) | {"table": _deflate(table.view(np.float64), _FLOAT)}


def unpack(packed: Any) -> NDArray[Any]:
    """The int32 or float64 array. Each ``data`` is bytes, or those bytes in base64."""
    if not (isinstance(packed, dict) and "table" in packed):
        return _inflate(packed)
    table = _inflate(packed["table"])
    positions = _inflate({name: packed[name] for name in packed.keys() - {"table"}})
    if positions.dtype.kind == "f" or ((positions < 0) | (positions >= len(table))).any():
        raise ValueError("it has a position outside its table")
    found: NDArray[Any] = table[positions]
    return found


def as_text(packed: dict[str, Any]) -> dict[str, Any]:
    """The same packed array, in a form that JSON can hold."""
    table = {"table": as_text(packed["table"])} if "table" in packed else {}
    return packed | {"data": base64.b64encode(packed["data"]).decode()} | table


def _deflate(values: NDArray[Any], kind: str) -> dict[str, Any]:
    # Bytes of like significance resemble each other, so they are put side by side.
    planes = values.astype(kind).view(np.uint8).reshape(-1, np.dtype(kind).itemsize).T
    stream = zlib.compress(planes.tobytes(), level=1)
    n_short = (planes.size - ALLOWANCE) // MOST_EXPANSION + 1 - len(stream)
    padding = _EMPTY_BLOCK * (n_short // len(_EMPTY_BLOCK) + 1)
    return {"type": kind, "data": stream[:2] + padding + stream[2:]}


def _inflate(packed: Any) -> NDArray[Any]:
    match packed:
        case {"type": str(kind), "data": str() | bytes() as data, **others} if not others:
            if kind not in (*_INTEGERS, _FLOAT):
                raise ValueError(f"its type, {kind!r}, is unknown")
        case _:
            raise ValueError("it needs just a type and data")
    content = _decompress(base64.b64decode(data) if isinstance(data, str) else data)
    planes = np.frombuffer(content, np.uint8).reshape(np.dtype(kind).itemsize, -1)
    return planes.T.ravel().view(kind).astype(np.float64 if kind == _FLOAT else np.int32)


def _decompress(stream: bytes) -> bytes:
    reader, most = zlib.decompressobj(), MOST_EXPANSION * len(stream) + ALLOWANCE
    try:
        content = reader.decompress(stream, most + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if len(content) > most:
        raise ValueError(f"it expands to more than {MOST_EXPANSION} times its size")
    if not reader.eof:
        raise ValueError("it is cut short")
    return content
