"""From rows of cells, as in a text file or a sheet, to a table: where its data starts, and its header."""

import itertools
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from devices.errors import InputError
from devices.reading.columns import Cell, decimal_mark, is_number, is_word, read_cell
from devices.reading.names import read_heading
from devices.reading.table import NO_TEXT, Table, check_cells
from devices.reading.units import parse_unit

_RUN = 10  # rows in a row that look like data, past which no header is looked for
Row = tuple[int, Sequence[Cell]]  # the line's number, and its cells

HEAD_ROWS, HEAD_CELLS = 1000, 200_000
_SAMPLED_COLUMNS = 64
_CELLS_A_CHUNK = 1 << 16
_MAX_TEXTS = 2_000_000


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


def table_from_rows(rows: Iterable[Row], part: str, decimal: str | None, comma_separated: bool = False) -> Table | None:
    """None if there are no numbers."""
    rows = iter(rows)
    head = []
    cells = 0
    for row in rows:
        if any(cell != "" and not str(cell).isspace() for cell in row[1]):
            head.append(row)
            cells += len(row[1])
        if len(head) >= HEAD_ROWS or (cells > HEAD_CELLS and len(head) > 2):
            break
    if (header := find_header([row[:_SAMPLED_COLUMNS] for _, row in head])) is None:
        return None
    del head[: header.start]
    sample = (cell for _, row in head for cell in row[:_SAMPLED_COLUMNS])
    decimal = decimal or decimal_mark(sample, comma_separated)
    values, codes, lengths, lines = array("d"), array("i"), array("i"), array("i")
    texts: dict[str, int] = {"": NO_TEXT}
    for chunk in _chunks(itertools.chain(head, rows), lengths, lines):
        if (numbers := _plain_numbers(chunk, decimal)) is not None:
            values.frombytes(numbers.tobytes())
        else:
            read = {cell: read_cell(cell, decimal) for cell in dict.fromkeys(chunk)}
            code = {cell: texts.setdefault(text, len(texts) - 1) for cell, (_, text) in read.items()}
            codes.frombytes(np.full(len(values) - len(codes), NO_TEXT, np.intc).tobytes())
            values.extend([read[cell][0] for cell in chunk])
            codes.extend([code[cell] for cell in chunk])
        check_cells(len(values))
        if len(texts) > _MAX_TEXTS:
            raise InputError(f"it holds more than the limit of {_MAX_TEXTS:,} different texts; give times as numbers")
    if not lengths:
        return None
    matrix = _padded(np.frombuffer(values), lengths, np.nan)
    text_codes = None
    if len(texts) > 1:
        codes.frombytes(np.full(len(values) - len(codes), NO_TEXT, np.intc).tobytes())
        text_codes = _padded(np.frombuffer(codes, np.intc), lengths, NO_TEXT)
    return Table(part, matrix, header.names, header.units, text_codes, list(texts)[1:], np.frombuffer(lines, np.intc))


def _chunks(rows: Iterable[Row], lengths: array, lines: array) -> Iterator[list[Cell]]:
    """The cells in reading order. Each row's length and line number are noted on the way."""
    chunk: list[Cell] = []
    for line, row in rows:
        if row:
            chunk += row
            lengths.append(len(row))
            lines.append(line)
        if len(chunk) >= _CELLS_A_CHUNK:
            yield from (chunk[k : k + 2 * _CELLS_A_CHUNK] for k in range(0, len(chunk), 2 * _CELLS_A_CHUNK))
            chunk = []
    yield chunk


def _plain_numbers(chunk: list, decimal: str) -> np.ndarray | None:
    """The quick way, for a chunk of text that is all ordinary numbers."""
    try:
        joined = "".join(chunk)
        if "_" in joined or (decimal == "," and "." in joined):
            return None
        return np.array(chunk if decimal == "." else [cell.replace(",", ".") for cell in chunk], dtype=float)
    except (TypeError, ValueError):
        return None


def _padded(flat: np.ndarray, lengths: array, filler: float) -> np.ndarray:
    widths = np.frombuffer(lengths, np.intc)
    if widths.min() == widths.max():
        return flat.reshape(len(widths), -1)
    check_cells(len(widths) * int(widths.max()))
    matrix = np.full((len(widths), widths.max()), filler, flat.dtype)
    matrix[np.arange(widths.max()) < widths[:, None]] = flat
    return matrix
