"""One column's contents, as its role needs them: labels, seconds, or numbers as people and instruments write them."""

import math
import re
import unicodedata
import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd

from devices.cards.sections import ZERO_CELSIUS
from devices.errors import InputError
from devices.reading.names import Heading
from devices.reading.table import Table
from devices.reading.unit_columns import row_units
from devices.reading.units import SYMBOLS, parse_unit, temperature_scale
from devices.shapes.law import Floats

Cell = str | float

_GAPS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "?", "#div/0!", "#value!", "#ref!", "#ref", "#num!"}
_NUMBER = re.compile(r"([+-]?)([.,]?\d[\d.,' ]*?)(e[+-]?\d+)? ?(-|[^\W\d_]{1,12})?", re.IGNORECASE)
_BARE_PREFIXES = {
    "p": 1e-12,
    "n": 1e-9,
    "u": 1e-6,
    "\N{GREEK SMALL LETTER MU}": 1e-6,
    "m": 1e-3,
    "k": 1e3,
    "K": 1e3,
    "M": 1e6,
}
_MOST_CHARACTERS = 64
ASSUMED_SECONDS = "s, assumed"
_MINUTES_AND_SECONDS = r"^(\d+):(\d\d[.,]\d+)$"
_TIME_OF_DAY = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([ap]\.?m\.?)?"


def read_cell(cell: Cell, decimal: str) -> tuple[float, str]:
    """(number, ""), (number in SI, its unit's symbol), (NaN, text), or (NaN, "") for a gap."""
    if not isinstance(cell, str):
        return cell, ""
    if "_" not in cell and (decimal == "." or "." not in cell):
        try:
            return float(cell if decimal == "." else cell.replace(",", ".")), ""
        except ValueError:
            pass
    if cell.strip().lower() in _GAPS and cell.strip() != "nA":
        return math.nan, ""
    return _unusual(cell, decimal) or (math.nan, cell.strip())


def is_number(cell: Cell) -> bool:
    """With either decimal mark."""
    return any(not math.isnan(read_cell(cell, decimal)[0]) for decimal in ".,")


def is_word(cell: Cell) -> bool:
    return not is_number(cell) and bool(read_cell(cell, ".")[1])


def decimal_mark(cells: Iterable[Cell], comma_separated: bool) -> str:
    """The mark with which more cells are numbers. `1,234` alone could be either, and is refused."""
    only = {".": 0, ",": 0}
    doubtful = None
    for cell in cells:
        point, comma = (read_cell(cell, decimal)[0] for decimal in ".,")
        if math.isnan(point) != math.isnan(comma):
            only["," if math.isnan(point) else "."] += 1
        elif isinstance(cell, str) and "," in cell and not math.isnan(point):
            doubtful = cell.strip()
    if doubtful and not any(only.values()) and not comma_separated:
        raise InputError(f"the comma in {doubtful!r} could mark decimals or thousands; pass `decimal=,` or `decimal=.`")
    if min(only.values()) > 0.1 * max(only.values()):
        raise InputError("some numbers have a decimal point and some a decimal comma; save the file with one mark")
    return "," if only[","] > only["."] else "."


def _unusual(cell: str, decimal: str) -> tuple[float, str] | None:
    """Thousands marks, typographic and trailing minus signs, brackets for negatives, currencies, percent, units."""
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    text = re.sub("[$€£¥%]", "", text, count=1).strip()
    if text[:1] + text[-1:] == "()":
        text = f"-{text[1:-1]}"
    if len(text) > _MOST_CHARACTERS or not (match := _NUMBER.fullmatch(text)):
        return None
    sign, digits, exponent, suffix = match.groups("")
    whole, _, fraction = digits.strip().partition(decimal)
    if not re.fullmatch(r"\d*|[1-9]\d{0,2}([.,' ]\d{3})+", whole) or not re.fullmatch(r"\d*", fraction):
        return None
    number = float(f"{'-' if suffix == '-' else sign}{re.sub('[^0-9]', '', whole)}.{fraction}0{exponent}")
    if suffix in ("", "-"):
        return number, ""
    if suffix in _BARE_PREFIXES:
        return number * _BARE_PREFIXES[suffix], ""
    unit = parse_unit(suffix)
    return (number * unit.factor, SYMBOLS[unit.quantity]) if unit else None


def labels(table: Table, column: int) -> tuple[np.ndarray, list[str]]:
    """A number for each row, -1 where the cell is empty, and each number's label. Letter case makes no difference."""
    keys = pd.factorize(table.values[:, column])[0] + 1
    if table.codes is not None:
        folded = pd.factorize(np.array([_label_key(text) for text in table.texts], dtype=object))[0]
        keys = keys * (len(folded) + 1) + np.append(folded + 1, 0)[table.codes[:, column]]
    groups = np.full(len(keys), -1)
    groups[keys > 0] = pd.factorize(keys[keys > 0])[0]
    if groups[0] == 0 and (groups < 0).mean() > 0.5:  # merged cells, which label the rows below them
        groups = groups[np.maximum.accumulate(np.where(groups >= 0, np.arange(len(groups)), 0))]
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))
    return groups, [table.text(row, column) for row in first_rows[:200_000]]


def _label_key(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip(". \0")


def numbers(table: Table, column: int) -> tuple[Floats, Heading]:
    """The column's numbers and heading. Units in the cells or in a column of units take the place of the heading's."""
    values = table.values[:, column]
    heading = table.heading(column)
    if table.codes is None or not (with_unit := (table.codes[:, column] >= 0) & ~np.isnan(values)).any():
        if (units := row_units(table, column, heading.role)) is None:
            return values, heading
        if heading.unit and (units.factors[np.isfinite(units.factors)] != heading.unit.factor).any():
            raise InputError(
                f"column {table.label(column)} and column {table.label(units.column)} give different units"
            )
        return values * units.factors, heading.in_si(units.quantity)
    symbols = [table.texts[code] for code in np.unique(table.codes[with_unit, column])]
    unit = parse_unit(symbols[0], heading.role)
    bare = ~with_unit & ~np.isnan(values)
    assert unit is not None
    if len(symbols) > 1 or (bare.any() and not (heading.unit and heading.unit.quantity == unit.quantity)):
        place = table.place(int(with_unit.argmax()))
        raise InputError(f"column {table.label(column)} has the unit {symbols[0]} in {place}, but not in every row")
    values = np.where(bare, values * (heading.unit.factor if heading.unit else 1), values)
    return values, heading.in_si(unit.quantity)


def seconds(table: Table, column: int) -> tuple[Floats, str]:
    """Times, NaN where there is none, and how they were read."""
    if table.numeric[column] or table.codes is None:
        values, heading = numbers(table, column)
        if unit := parse_unit(heading.unit_text, "time"):
            if unit.quantity == "time":
                return values * unit.factor, heading.unit_text
        elif not heading.unit_text:
            first = np.nanmin(values)
            last = np.nanmax(values)
            if 30_000 < first < last < min(first + 30, 80_000) and "".join(heading.words).startswith(
                ("date", "timestamp")
            ):
                return (values - first) * 86_400, "spreadsheet dates"
            return ((values - first) / 1e3, "Unix milliseconds") if 1e12 < first < 5e12 else (values, ASSUMED_SECONDS)
        raise InputError(f"column {table.label(column)} is not in a unit of time; pass `time=none` and `interval`")
    texts = pd.Series(np.array([*table.texts, None], dtype=object)[table.codes[:, column]])
    if re.fullmatch(_MINUTES_AND_SECONDS, str(texts.iloc[len(texts) // 2])):  # how Excel shortens a timestamp
        minutes, rest = texts.str.replace(",", ".").str.extract(_MINUTES_AND_SECONDS).astype(float).to_numpy().T
        times = 60 * minutes + rest
        times[np.isfinite(times)] = np.unwrap(times[np.isfinite(times)], period=3600)
        return times, "minutes and seconds"
    with warnings.catch_warnings(action="ignore"):
        readings = [pd.to_datetime(texts, errors="coerce", utc=True, format="ISO8601")]
        if readings[0].isna().mean() > 0.5:
            readings = [pd.to_datetime(texts, errors="coerce", utc=True, dayfirst=first) for first in (False, True)]
    # Only differences matter. If day and month can be swapped, the wrong order spans months in place of days.
    best = min(readings, key=lambda times: (times.isna().sum(), times.max() - times.min()))
    times = (best - best.min()).dt.total_seconds().to_numpy(float, na_value=np.nan, copy=True)
    if not re.fullmatch(_TIME_OF_DAY, str(texts.iloc[len(texts) // 2]).strip(), re.IGNORECASE):
        return times, "dates"
    times[np.isfinite(times)] = np.unwrap(times[np.isfinite(times)], period=86_400)  # past midnight
    return times - np.nanmin(times), "times of day"


def celsius(table: Table, column: int, warnings: list[str]) -> Floats:
    """Of a column such as `T (K)`, or with cells such as `85 °C`."""
    rows, texts = labels(table, column)
    cells = [re.fullmatch(r"([+-]?\d+(?:[.,]\d*)?)\s*(.*)", text) for text in texts]
    degrees = np.array([float(cell[1].replace(",", ".")) if cell else np.nan for cell in cells])
    own = {temperature_scale(cell[2]) for cell in cells if cell and cell[2]}
    scale = own.pop() if len(own) == 1 else None if own else temperature_scale(table.heading(column).unit_text)
    if scale is None and (own or np.nanmin(degrees) > 270):
        raise InputError(f"column {table.label(column)} could be in kelvin or Celsius; put (K) or (C) in its name")
    if scale is None:
        warnings.append("The temperatures have no unit, and are taken to be in degrees Celsius.")
    degrees = degrees - ZERO_CELSIUS if scale == "k" else (degrees - 32) / 1.8 if scale == "f" else degrees
    return np.append(degrees, np.nan)[rows]
