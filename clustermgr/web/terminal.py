"""Output as a terminal leaves it: a progress bar is its last frame, and colours are dropped."""

import re

# Those that move within a line or erase it, and then any other escape sequence.
_CONTROLS = re.compile(r"(\r|\x08|\x1b\[[0-2]?K|\x1b\[[01]?G)|\x1b\[[0-9;?]{0,32}[A-Za-z]")


def drawn(text: str) -> str:
    return "\n".join(map(_line, text.split("\n")))


def _line(text: str) -> str:
    first, *rest = _CONTROLS.split(text)
    cells, column = list(first), len(first)
    for control, written in zip(rest[::2], rest[1::2], strict=True):
        match control:
            case "\r" | "\x1b[G" | "\x1b[0G" | "\x1b[1G":
                column = 0
            case "\x08":
                column = max(column - 1, 0)
            case "\x1b[K" | "\x1b[0K":
                del cells[column:]
            case "\x1b[1K":
                cells[:column] = " " * column
            case "\x1b[2K":
                cells = [" "] * column
        cells[column : column + len(written)] = written
        column += len(written)
    return "".join(cells)
