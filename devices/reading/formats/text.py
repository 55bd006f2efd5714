"""Delimited text, plain or gzipped, and the layouts of instruments whose header is more than names and units."""

import csv
import gzip
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from bs4 import UnicodeDammit

from devices.errors import InputError
from devices.reading.cell_rows import HEAD_ROWS, Row, find_header, table_from_rows
from devices.reading.columns import is_number, read_cell
from devices.reading.table import Layout, Table, check_bytes
from devices.reading.units import parse_unit

_NUMBER_AND_UNIT = r"[\s,;:=\"]*(?:[(\[](\w+)[)\]])?[\s,;:=\"]*(\d+(?:[.,]\d+)?(?:e[+-]?\d+)?) ?([^\W\d]*)"
# A clock in a line of settings, as Tektronix, Rigol and Siglent oscilloscopes and data loggers write it.
_INTERVAL = re.compile(rf"\W*(?:sampl(?:e|ing)[ _]?(?:interval|period)|x ?inc(?:rement)?|dt){_NUMBER_AND_UNIT}", re.I)
_RATE = re.compile(rf"\W*sampl(?:e|ing)[ _]?(?:rate|frequency){_NUMBER_AND_UNIT}", re.I)
_RATES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}
MAX_LINE = 1 << 27
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLED_CHARACTERS, _MOST_BREAKS = 1000, 100
_SPLIT_DECIMAL = re.compile(r"\s*[+-]?\d+,\d+([eE][+-]?\d+)?\s*")


class Instrument(NamedTuple):
    """`mark` matches one of a file's first lines, and holds its separator."""

    mark: re.Pattern[str]
    read: Callable[[Iterable[Row], str | None], Table | None]


def _easyexpert(rows: Iterable[Row], decimal: str | None) -> Table | None:
    """Each row is tagged. Blocks of data follow each other, and must have the same columns."""
    blocks: list[int] = []

    def data() -> Iterator[Row]:
        names = None
        for line, row in rows:
            tag = str(row[0]).strip().lower() if row else ""
            if tag == "dataname" and names not in (None, row):
                raise InputError(f"line {line}: a second test with other columns starts here; export each by itself")
            if tag == "datavalue" or (tag == "dataname" and names is None):
                names = names or row
                yield line, row[1:]
            elif tag == "dataname":
                blocks.append(line)

    table = table_from_rows(data(), "", decimal)
    return table and replace(table, blocks=tuple(blocks))


def _rigol(rows: Iterable[Row], decimal: str | None) -> Table | None:
    """X, CH1, Start, Increment; then Sequence, Volt, and those two times in seconds."""
    filled = (row for row in rows if any(str(cell).strip() for cell in row[1]))
    line, names = next(row for row in filled if "increment" in str(row[1]).lower())
    end = [str(name).strip().lower() for name in names].index("start")
    _, units = next(filled)
    head = [(line, ["sample", *names[1:end]]), (line + 1, ["-", *units[1:end]])]
    table = table_from_rows(itertools.chain(head, ((number, row[:end]) for number, row in filled)), "", decimal)
    step = read_cell(str(units[end + 1]).replace(",", "."), ".")[0]
    return table and replace(table, interval=step if 0 < step < math.inf else None)


INSTRUMENTS = {
    "Keysight B1500": Instrument(re.compile(r'"?DataName"?([,;\t| ])', re.I), _easyexpert),
    "Rigol oscilloscope": Instrument(re.compile(r'"?X"?([,;\t|]).*Start"?\1 *"?Increment', re.I), _rigol),
}


def stated_interval(head: list[str]) -> float | None:
    for line in head:
        if match := _INTERVAL.match(line):
            unit = parse_unit(match[1] or match[3] or "s", "time")
            return float(match[2].replace(",", ".")) * unit.factor or None if unit and unit.quantity == "time" else None
        if match := _RATE.match(line):
            factor = _RATES.get(re.sub("(hz|sa|sps|s)$", "", (match[1] or match[3]).lower()))
            return 1 / rate if factor and (rate := factor * float(match[2].replace(",", "."))) else None
    return None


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
