"""The bytes of a model file, to and from a path or an open binary file."""

import io
import os
import shutil
from pathlib import Path
from typing import IO, Any, TypeAlias

File: TypeAlias = str | os.PathLike[str] | IO[bytes]


def read_content(file: File) -> bytes:
    """All of a path, or the rest of an open file, which stays open."""
    if isinstance(file, str | os.PathLike):
        return Path(file).read_bytes()
    _check_binary(file, "read", "rb")
    if not (content := file.read()):
        raise ValueError(
            f"Cannot load {name_of(file)}: there is nothing left to read. If the model was just "
            "saved to it, call seek(0) first."
        )
    return content


def write_atomically(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():  # Renaming would destroy a pipe or a device.
        path.write_bytes(content)
        return
    path = path.resolve()  # A symbolic link stays one.
    draft = path.with_name(f".gbdt-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        error.filename = str(path)  # The caller has never heard of the draft.
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_stream(file: IO[bytes], content: bytes) -> None:
    """Write from the file's position, and leave it open."""
    _check_binary(file, "write", "wb")
    written = file.write(content)
    while isinstance(file, io.RawIOBase) and written < len(content):  # It may take only a part.
        written += file.write(content[written:])


def _check_binary(file: Any, method: str, mode: str) -> None:
    if not hasattr(file, method):
        raise TypeError(
            f"A model file must be a path or an open binary file, not a {type(file).__name__}. "
            "For a model in memory, use io.BytesIO."
        )
    if hasattr(file, "encoding"):  # Also true of tempfile's wrappers, which are no TextIOBase.
        raise TypeError(
            f"A model file must be open in binary mode, but {name_of(file)} is in text mode. "
            f"Use open(path, {mode!r}) or io.BytesIO."
        )


def name_of(file: File) -> str:
    """What an error calls the file."""
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return str(name) if name and not isinstance(name, int) else "the open file"
