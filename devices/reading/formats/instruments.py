"""The text layouts of instruments whose header is more than names and units."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from devices.errors import InputError
from devices.reading.grid import Row, table_from_rows
from devices.reading.numbers import read_cell
from devices.reading.table import Table
from devices.reading.units import parse_unit

_NUMBER_AND_UNIT = r"[\s,;:=\"]*(?:[(\[](\w+)[)\]])?[\s,;:=\"]*(\d+(?:[.,]\d+)?(?:e[+-]?\d+)?) ?([^\W\d]*)"
# A clock in a line of settings, as Tektronix, Rigol and Siglent oscilloscopes and data loggers write it.
_INTERVAL = re.compile(rf"\W*(?:sampl(?:e|ing)[ _]?(?:interval|period)|x ?inc(?:rement)?|dt){_NUMBER_AND_UNIT}", re.I)
_RATE = re.compile(rf"\W*sampl(?:e|ing)[ _]?(?:rate|frequency){_NUMBER_AND_UNIT}", re.I)
_RATES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9}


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
