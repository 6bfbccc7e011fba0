"""How commands print: results on stdout, notices on stderr, and users' text only ever as text."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import click

from clustermgr.cli.standard_streams import writing_results
from clustermgr.core.errors import ClusterError

# Control characters, which could drive the terminal; marks that reorder text; lone surrogates.
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_ROWS_PER_WRITE = 500
_GAP = "  "
_NARROWEST_CUT = 16


class Styled(NamedTuple):
    """A table cell in one of click's colours, or "dim" or "bold"."""

    text: object
    style: str | None


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey rather than show."""
    if text.isprintable():
        return text
    return re.sub(_UNPRINTABLE, lambda match: match[0].encode("unicode_escape").decode(), text)


def _message(text: str, lines: bool) -> str:
    """Blank lines around a message are ours. A line break within it may be a user's."""
    if lines:
        return "\n".join(printable(line.expandtabs()) for line in text.split("\n"))
    body = text.strip("\n")
    return text.replace(body, printable(body), 1)


def paint(text: str, style: str | None) -> str:
    if not style or os.environ.get("NO_COLOR"):
        return text
    if style in ("dim", "bold"):
        return click.style(text, dim=style == "dim" or None, bold=style == "bold" or None)
    return click.style(text, fg=style)


def say(text: str = "", style: str | None = None, *, lines: bool = False) -> None:
    """Print a result: one line, unless `lines` vouches for its line breaks."""
    write(paint(_message(text, lines), style))


def notice(text: str, style: str | None = None, *, lines: bool = False) -> None:
    """Print progress, a hint or a warning, which a script that reads stdout does not see."""
    click.echo(paint(_message(text, lines), style), err=True)


def announce(result: str, deed: str) -> None:
    """Print the result of a deed, which has to be told even if stdout fails."""
    try:
        say(result)
    except (BrokenPipeError, ClusterError):
        notice(deed)
        raise


def warn(text: str) -> None:
    notice(f"Warning: {text}", "yellow")


def write(data: str | bytes, *, nl: bool = True) -> None:
    """Put it on stdout as it is."""
    with writing_results():
        click.echo(data, nl=nl)


def write_bytes(data: bytes) -> None:
    write(data, nl=False)


def write_error_bytes(data: bytes) -> None:
    click.echo(data, nl=False, err=True)


def print_json(value: Any) -> None:
    import json

    write(json.dumps(value, indent=2, default=str))


def print_json_list(rows: Iterable[Any]) -> None:
    """As `print_json` would, but holding only a few rows at a time.

    If reading them fails, the list is left open, so that a part cannot pass for the whole.
    """
    import json

    remaining, before = iter(rows), "["
    while some := list(islice(remaining, _ROWS_PER_WRITE)):
        write(before + json.dumps(some, indent=2, default=str)[1:-2], nl=False)
        before = ","
    write("[]" if before == "[" else "\n]")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, cut: str = "") -> None:
    for line in table_lines(headers, rows, cut=cut):
        write(line)


def table_lines(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, cut: str = ""
) -> list[str]:
    """Aligned columns. A header that starts with ">" aligns its column to the right.

    None is shown as "-". On a terminal, the column named by `cut` is shortened to fit.
    """
    from rich.cells import cell_len, set_cell_size

    names = [header.removeprefix(">") for header in headers]
    table = [[_cell(value) for value in row] for row in rows]
    if any(names):
        table.insert(0, [(name, "bold") for name in names])
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*table, strict=True)]
    if cut and sys.stdout.isatty():
        excess = sum(widths) + len(_GAP) * (len(widths) - 1) - shutil.get_terminal_size().columns
        column = names.index(cut)
        widths[column] = min(widths[column], max(widths[column] - excess, _NARROWEST_CUT))

    def aligned(header: str, width: int, text: str, style: str | None) -> str:
        if cell_len(text) > width:
            text = set_cell_size(text, width - 1) + "…"
        padding = " " * (width - cell_len(text))
        text = paint(text, style) if text else ""
        return padding + text if header.startswith(">") else text + padding

    lines = (zip(headers, widths, row, strict=True) for row in table)
    return [
        _GAP.join(aligned(name, width, *cell) for name, width, cell in line).rstrip()
        for line in lines
    ]


def print_fields(fields: Mapping[str, object]) -> None:
    """Print names and values, leaving out those that have none."""
    print_table(
        ["", ""], ([Styled(f"  {name}", "dim"), fields[name]] for name in fields if fields[name])
    )


def _cell(value: object) -> tuple[str, str | None]:
    text, style = value if isinstance(value, Styled) else (value, None)
    return ("-", "dim") if text is None else (printable(str(text)), style)


@contextmanager
def progress_bar(
    label: str, total: int, *, in_bytes: bool = False
) -> Iterator[Callable[..., None]]:
    """Give `update(done, note="")`. The bar shows only on a terminal, and leaves nothing behind."""
    if not sys.stderr.isatty():
        yield lambda done, note="": None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=30),
        progress.DownloadColumn(binary_units=True) if in_bytes else progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=4,
        transient=True,
    ) as bar:
        task = bar.add_task(printable(label), total=total, note="")
        yield lambda done, note="": bar.update(task, completed=done, note=printable(note))
