"""Submit files and item lists, as people save them."""

import sys
from pathlib import Path

from clustermgr.core.errors import BadInput

MAX_BYTES = 256 * 2**20


def read_text(path: str | Path) -> str:
    """A file's text, or standard input's for "-". Every kind of line end becomes \\n."""
    try:
        if path == "-":
            return decoded(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input")
        with open(path, "rb") as file:
            return decoded(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def decoded(data: bytes, name: str) -> str:
    if len(data) > MAX_BYTES:
        raise BadInput(f"{name} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"Line {line} of {name} is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise BadInput(f"{name} holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
