"""Where the data starts among a file's first rows, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from devices.reading.names import read_heading
from devices.reading.numbers import Cell, is_number, is_word, read_cell
from devices.reading.units import parse_unit

_RUN = 10  # rows in a row that look like data, past which no header is looked for


@dataclass(frozen=True)
class Header:
    """`start` indexes the first row of data."""

    start: int
    names: dict[int, str] = field(default_factory=dict)
    units: dict[int, str] = field(default_factory=dict)


def find_header(rows: Sequence[Sequence[Cell]]) -> Header | None:
    """None if the rows hold no numbers. They must not be blank."""
    numbers = [frozenset(k for k, cell in enumerate(row) if is_number(cell)) for row in rows]
    if not any(numbers):
        return None
    numeric = max(Counter(numbers).items(), key=lambda item: len(item[0]) * item[1])[0]
    fits = [
        bool(found & numeric) and not any(is_word(row[k]) for k in numeric if k < len(row))
        for row, found in zip(rows, numbers, strict=True)
    ]
    run = next((k for k in range(len(rows)) if fits[k] and all(fits[k : k + _RUN])), len(rows))
    start = fits.index(True)
    for k in range(start + 1, run):
        # Numbers above a header are settings. A stray word among the first readings is no header.
        wholly_words = len(numeric) > 1 and sum(map(is_word, rows[k])) > 1 and not numbers[k]
        if not fits[k] and (wholly_words or (_names_something(rows[k]) and not numbers[k])) and any(fits[k:]):
            start = fits.index(True, k)
    while (
        start > 1
        and _is_damaged_data(rows[start - 1], numeric)
        and any(_heads(row, numeric) for row in rows[: start - 1])
    ):
        start -= 1
    if _counts_the_columns(rows, start):
        return Header(start + 1)
    if start == 0 and _labels_the_columns(rows):
        return Header(1, _texts(rows[0]))
    return _named(rows, start, width=max(numeric) + 1)


def _is_damaged_data(row: Sequence[Cell], numeric: frozenset[int]) -> bool:
    """Where there should be numbers it has one, or only gaps and text with a decimal number in it."""
    cells = [row[k] for k in numeric if k < len(row)]
    near_numbers = all(not is_word(cell) or re.search(r"\d[.,]\d", str(cell)) for cell in cells)
    return len(cells) == len(numeric) and (near_numbers or any(map(is_number, cells)))


def _heads(row: Sequence[Cell], numeric: frozenset[int]) -> bool:
    return all(k < len(row) and is_word(row[k]) for k in numeric - {0} or numeric)


def _names_something(row: Sequence[Cell]) -> bool:
    return any(is_word(cell) and read_heading(str(cell)).role for cell in row)


def _counts_the_columns(rows: Sequence[Sequence[Cell]], start: int) -> bool:
    """Is the first row 0, 1, 2... or 1, 2, 3... above readings that are not whole numbers? pandas writes those."""
    first, *rest = ([read_cell(c, ".")[0] for c in row if c != ""] for row in rows[start : start + _RUN])
    counted = first == list(range(len(first))) or (len(first) > 2 and first == list(range(1, len(first) + 1)))
    return start == 0 and counted and len(rest) > 1 and all(row[-1] % 1 > 0 for row in rest)


def _labels_the_columns(rows: Sequence[Sequence[Cell]]) -> bool:
    """Is the first row a header of numbers? Its corner is empty, or it rises and lies far outside every column."""
    first, *rest = rows[:_RUN]
    if len(first) < 2 or not rest or any(len(row) != len(first) for row in rest):
        return False
    if first[0] == "" and all(row[0] != "" for row in rest):
        return True
    head, *body = np.array([[read_cell(cell, ".")[0] for cell in row] for row in rows[:_RUN]])
    outside = np.abs(head - np.mean(body, axis=0)) > 3 * np.ptp(body, axis=0)
    return len(body) == _RUN - 1 and bool((np.diff(head) > 0).all() and outside.all())


def _named(rows: Sequence[Sequence[Cell]], start: int, width: int) -> Header:
    above = [_texts(row) for row in rows[:start] if any(str(cell).strip("-=_|:+#* ") for cell in row)][-2:]
    # A remark between the header and the data is no header.
    if len(above) == 2 and len(above[1]) == 1 < width <= len(above[0]) + 1 and not _are_units(above[1]):
        above.pop()
    units: dict[int, str] = {}
    if len(above) == 2 and _are_units(above[1], below=above[0]):
        units = above.pop()
    names = above[-1] if above else {}
    is_title = width > 1 and list(names) == [0]
    is_setting = any(map(is_number, names.values())) and len(names) < width
    return Header(start, {} if is_title or is_setting else names, units)


def _texts(row: Sequence[Cell]) -> dict[int, str]:
    texts = [f"{cell:g}" if isinstance(cell, float) else cell.strip() for cell in row]
    texts[0] = texts[0].lstrip("#%! ") or texts[0]
    return {k: text for k, text in enumerate(texts) if text}


def _are_units(row: dict[int, str], below: dict[int, str] | None = None) -> bool:
    """A row of names such as `V, R` is not one of units, even under a title."""
    known = [k for k, text in row.items() if parse_unit(text) or text in "-$€£%" or text[0] + text[-1] in ("()", "[]")]
    named = [k for k, text in row.items() if k not in known and len(text) > 1 and read_heading(text).role]
    lone_symbols = any(text in ("R", "G", "I") for text in row.values())
    return bool(known) and not (named or lone_symbols) and (below is None or set(known) <= set(below))
