"""From rows of cells, as in a text file or a sheet, to a table."""

import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from devices.errors import InputError
from devices.reading.header import find_header
from devices.reading.numbers import Cell, decimal_mark, read_cell
from devices.reading.table import NO_TEXT, Table, check_cells

Row = tuple[int, Sequence[Cell]]  # the line's number, and its cells

HEAD_ROWS, HEAD_CELLS = 1000, 200_000
_SAMPLED_COLUMNS = 64
_CELLS_A_CHUNK = 1 << 16
_MAX_TEXTS = 2_000_000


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
