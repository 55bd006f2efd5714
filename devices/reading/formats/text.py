"""Delimited text, plain or gzipped."""

import csv
import gzip
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from bs4 import UnicodeDammit

from devices.errors import InputError
from devices.reading.formats.instruments import INSTRUMENTS, stated_interval
from devices.reading.grid import HEAD_ROWS, Row, table_from_rows
from devices.reading.header import find_header
from devices.reading.numbers import is_number
from devices.reading.table import Layout, Table, check_bytes

MAX_LINE = 1 << 27
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLED_CHARACTERS, _MOST_BREAKS = 1000, 100
_SPLIT_DECIMAL = re.compile(r"\s*[+-]?\d+,\d+([eE][+-]?\d+)?\s*")


def read_text(path: Path, layout: Layout) -> list[Table]:
    with open_text(path) as file:
        starts = (line[:_SAMPLED_CHARACTERS] for line in itertools.islice(lines_of(file), HEAD_ROWS))
        head = [line for line in starts if line.strip()]
        file.seek(0)
        for instrument in INSTRUMENTS.values():
            if mark := next(filter(None, map(instrument.mark.match, head)), None):
                table = instrument.read(split(lines_of(file), mark[1]), layout.decimal)
                return [table] if table else []
        separator = _separator(head, layout.decimal)
        table = table_from_rows(split(lines_of(file), separator), "", layout.decimal, separator == ",")
    return [replace(table, interval=stated_interval(head))] if table else []


def open_text(path: Path) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        encoding = UnicodeDammit(file.read(1 << 16), user_encodings=["utf-8", "windows-1252"]).original_encoding
    return opener(path, "rt", encoding=encoding, errors="replace")


def lines_of(file: IO[str]) -> Iterator[str]:
    size = 0
    while line := file.readline(MAX_LINE):
        if (length := len(line)) == MAX_LINE:
            raise InputError(f"a line is longer than the limit of {MAX_LINE:,} characters; save the trace as a column")
        if not size:
            line = line.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
        size += length
        check_bytes(size)
        yield line


def split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """A space stands for any run of white space. A quoted text may span lines, if it ends soon."""
    for number, line in _with_quoted_breaks(lines, separator):
        line = line.rstrip("\n")
        if '"' in line:
            yield number, next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
        elif separator != " ":
            yield number, line.split(separator) if line else []
        elif "(" in line or "[" in line or "#" in line:  # "# Time (s)  G (uS)" has two names
            yield number, re.findall(r"(?:#\s*)?\S+(?:\s+[(\[][^\s\d]*[)\]])?", line)
        else:
            yield number, line.split()


def _with_quoted_breaks(lines: Iterable[str], separator: str) -> Iterator[tuple[int, str]]:
    opening = re.compile(rf'(^|{re.escape(separator)})"[^"]*(""[^"]*)*$')
    waiting = list[tuple[int, str]]()
    for number, line in enumerate(lines, start=1):
        odd = '"' in line and line.count('"') % 2
        if not waiting and not (odd and opening.search(line[-_SAMPLED_CHARACTERS * 10 :])):
            yield number, line
            continue
        waiting.append((number, line))
        # Only a quote at the end of a cell closes it.
        closes = len(waiting) > 1 and odd and re.match(rf'[^"]*(""[^"]*)*"({re.escape(separator)}|\s*$)', line)
        if closes or len(waiting) > _MOST_BREAKS:
            yield from [(waiting[0][0], " ".join(text.rstrip("\n") for _, text in waiting))] if closes else waiting
            waiting = []
    yield from waiting


def _separator(head: list[str], decimal: str | None) -> str:
    """The one that leaves the fewest cells that are not numbers; on a tie, the first."""

    def score(separator: str) -> float:
        rows = [[cell for cell in row if str(cell).strip()] for _, row in split(head[-200:], separator)]
        split_rows = [row for row in rows if len(row) > 1 and any(map(is_number, row))]
        return len(split_rows) / max(len(rows), 1)

    scores = {separator: score(separator) for separator in _SEPARATORS}
    whole = sum(all(map(is_number, row)) for _, row in split(head[-200:], "\t")) / max(len(head[-200:]), 1)
    if not any(scores.values()):  # one column, perhaps with a separator at the end of each line
        return next((each for each in ";,|" if head and head[-1].rstrip().endswith(each)), "\t")
    best = next(separator for separator, value in scores.items() if value >= 0.8 * max(scores.values()))
    if best in ", " and whole > 0.8 * scores[best] and _is_one_column(head, best, decimal):
        return "\t"
    return best if scores[best] > whole / 2 else "\t"


def _is_one_column(head: list[str], separator: str, decimal: str | None) -> bool:
    """For lines such as `5,12` or `5.1 uS`, which are one number, or two cells."""
    rows = [row for _, row in split(head, separator)]
    if separator == " " and not all(map(is_number, rows[-1])):
        return True
    if separator == "," and decimal == ",":
        return True
    header = find_header([[line.strip()] for line in head])
    if header and header.names:
        return len(rows[header.start - 1]) == 1
    if decimal is None and separator == "," and _SPLIT_DECIMAL.fullmatch(head[-1]):
        raise InputError(
            f"{head[-1].strip()!r} could be two columns or one number; pass `decimal=.` for two, `decimal=,` for one"
        )
    return False
