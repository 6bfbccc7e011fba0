"""--each-row: a table with a header, as spreadsheets save it."""

import csv
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from clustermgr.client.text_files import read_text
from clustermgr.core.errors import BadInput
from clustermgr.core.specs import MAX_JOBS, MAX_VARIABLES
from clustermgr.core.units import plural

MAX_ROW_CHARACTERS = 2**20
_SEPARATORS = (",", ";", "\t")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+(,[0-9]+)?([eE][+-]?[0-9]+)?")
_NUMBER = re.compile(r"[+-]?([0-9]*\.)?[0-9]+([eE][+-]?[0-9]+)?")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


class Table(NamedTuple):
    names: list[str]
    rows: list[list[str]]


def read_table(path: str, warn: Callable[[str], None]) -> Table:
    if path.lower().endswith(_WORKBOOKS):
        raise BadInput(f'{path} is a workbook. Save the sheet as "CSV UTF-8", and give that file.')
    separator, records = _records(read_text(path), path)
    if len(records) < 2:
        raise BadInput(f"{path} needs a line of column names, and then a line for each job.")
    (header_line, header), *body = records
    for line, cells in body:
        if any(cells[len(header) :]) or any(header[len(cells) :]):
            raise BadInput(
                f"Line {line} of {path} has {plural(len(cells), 'cell')}, but line {header_line} "
                f"names {plural(len(header), 'column')}. The names must come first, and a value "
                f"that holds {separator!r} needs quotes."
            )
    names, columns = list[str](), list[list[str]]()
    for number, title in enumerate(header):
        column = [cells[number] if number < len(cells) else "" for _, cells in body]
        if title:
            names.append(_name(title, names, f"Line {header_line} of {path}", warn))
            columns.append(_with_points(column, title, warn) if separator == ";" else column)
        elif any(column) and number == 0 and any(header):
            warn(f"the first column of {path} has no name, so it is left out.")
        elif any(column):
            raise BadInput(
                f"Column {number + 1} of {path} has values, but no name on line {header_line}. "
                "The names must come first, with no title above them."
            )
    lines = [line for line, _ in body]
    for name, column in zip(names, columns, strict=True):
        if (odd := _odd_one_out(column)) is not None:
            warn(f'line {lines[odd]} of {path} has "{column[odd]}" among the numbers of {name}.')
    if re.fullmatch("(grand )?totals?|sum", body[-1][1][0], re.IGNORECASE):
        warn(f"line {lines[-1]} of {path} looks like a total, but it makes a job like any other.")
    return Table(names, [list(row) for row in zip(*columns, strict=True)])


def _records(text: str, path: str) -> tuple[str, list[tuple[int, list[str]]]]:
    """The separator, and each row that is not empty with the number of its last line."""
    if stated := re.match(
        r'"?sep=(.)"?\n', text
    ):  # a hint that Excel reads and some programs write
        separator, text = stated[1], "\n" + text[stated.end() :]
    else:
        first = re.search(r"(?m)^.*[^\s,;].*", re.sub('"[^"]*"', "x", text[:MAX_ROW_CHARACTERS]))
        separator = max(_SEPARATORS, key=(first[0] if first else "").count)
    records: list[tuple[int, list[str]]] = []
    row_characters = 0

    def lines() -> Iterator[str]:
        nonlocal row_characters
        for number, line in enumerate(re.finditer(r".*\n|.+", text), 1):
            if (row_characters := row_characters + line.end() - line.start()) > MAX_ROW_CHARACTERS:
                most = f"{MAX_ROW_CHARACTERS:,} characters"
                raise BadInput(f"Line {number} of {path} makes a row of more than {most}.")
            yield line[0]

    reader = csv.reader(
        lines(), delimiter=separator, skipinitialspace=separator != "\t", strict=True
    )
    try:
        for row in reader:
            row_characters, cells = 0, [cell.strip() for cell in row]
            if any(cells[MAX_VARIABLES:]):
                most = f"{MAX_VARIABLES} columns"
                raise BadInput(f"Line {reader.line_num} of {path} has more than {most}.")
            if any(cells):
                records.append((reader.line_num, cells[:MAX_VARIABLES]))
            if len(records) > 1 + MAX_JOBS:
                raise BadInput(f"{path} has more than {MAX_JOBS:,} rows. Split it.")
    except csv.Error as error:
        raise BadInput(
            f"Line {reader.line_num} of {path} is not CSV: {error}. Check its quotes."
        ) from None
    return separator, records


def _name(title: str, earlier: list[str], place: str, warn: Callable[[str], None]) -> str:
    name = re.sub(r"[^A-Za-z0-9_.]+", "_", title).strip("_")
    if not name[:1].isalpha():
        raise BadInput(
            f'{place} must name the columns, and "{title}" starts with no letter from A to Z.'
        )
    if name in (*earlier, "index", "cluster"):
        raise BadInput(f"{place}: {{{name}}} already has a meaning. Give that column another name.")
    if name != title:
        warn(f'the column "{title}" is {{{name}}}.')
    return name


def _odd_one_out(column: list[str]) -> int | None:
    """As a row of units would be, or a number that was saved with its thousands marked."""
    others = [place for place, cell in enumerate(column) if not _NUMBER.fullmatch(cell)]
    return others[0] if 0 < 2 * len(others) < len(column) else None


def _with_points(column: list[str], title: str, warn: Callable[[str], None]) -> list[str]:
    """A spreadsheet parts cells with semicolons only where it writes 0.1 as 0,1."""
    example = next((cell for cell in column if "," in cell), None)
    if not example or not all(_DECIMAL_COMMA.fullmatch(cell) for cell in column if cell):
        return column
    warn(
        f'in the column "{title}", {example} is read as {example.replace(",", ".")}. '
        "To keep its commas, save the file with commas between the cells."
    )
    return [cell.replace(",", ".") for cell in column]
