"""A table of texts with their labels. Unlike a measurement's, it may hold no number at all."""

import csv
import io
import itertools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from devices.errors import InputError
from devices.reading.formats.text import lines_of, open_text

_LABELS = ("label", "labels", "target", "class", "sentiment", "category", "y", "summary", "translation")
_PAIRS = ("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2"), ("question", "sentence")
_TEXTS = [
    *_PAIRS,
    *((name,) for name in ("text", "sentence", "review", "content", "tweet", "comment", "phrase", "source")),
]
_SEPARATORS, _ROWS_ABOVE_A_HEADER, _MOST_BYTES = "\t;|,", 20, 1 << 28
Rows = list[tuple[int, list[str]]]  # each with its line


class TextTable(NamedTuple):
    """`texts` has one column, or two for pairs. `by_output` has a column for each of a model's outputs, if the table
    does."""

    texts: list[list[str]]
    labels: list[str]
    by_output: list[list[str]] | None = None


def read_text_table(
    path: Path, target: str | None, sheet: str | None, outputs: Sequence[str] = (), needs_labels: bool = True
) -> TextTable:
    """`outputs` are the names of a model's outputs, where it has several targets."""
    if path.is_dir() or path.stat().st_size > _MOST_BYTES:
        raise InputError(f"it must be one table, of at most {_MOST_BYTES >> 20} MiB")
    outputs = [
        name.strip().casefold() for name in (target.split(",") if target and outputs and "," in target else outputs)
    ]
    wanted = (*_LABELS, *outputs[:1])
    if not needs_labels:
        wanted = (*(name for names in _TEXTS for name in names), *_LABELS)
    if target:
        wanted = ((target.partition(",")[0] if outputs else target).strip().casefold(),)
    rows = _of_workbook(path, sheet) if path.suffix.lower() in (".xlsx", ".xlsm", ".xls") else _of_text(path, wanted)
    start, column = _header(rows, wanted) or _no_header(target)
    names = [name.strip().casefold() for name in rows[start][1]]
    body = rows[start + 1 :]
    width = max(k for k, name in enumerate(names) if name) + 1
    for line, row in body:
        if any(cell.strip() for cell in row[width:]):
            raise InputError(
                f"line {line} has more cells than the header; put quotes around a text that holds the separator"
            )
        row += [""] * (width - len(row))
    of_outputs = [names.index(name) for name in outputs] if outputs and {*outputs} <= {*names} else None
    columns = _text_columns(names[:width], of_outputs or [column], body)
    needed = [columns[0], *(of_outputs or ([] if outputs else [column]))]  # an empty list of labels is none of them
    gaps = {line for line, row in body if not all(row[k].strip() for k in needed)}
    if gaps:
        warnings.warn(
            f"{path}: left out {len(gaps)} rows with no text or no label, from line {min(gaps)}", stacklevel=2
        )
    if not (kept := [row for line, row in body if line not in gaps]):
        raise InputError("it has no row with a text and a label")

    def cells(k: int) -> list[str]:
        return [row[k].strip() for row in kept]

    return TextTable([*map(cells, columns)], cells(column), (of_outputs and [*map(cells, of_outputs)]) or None)


def _header(rows: Rows, wanted: tuple[str, ...]) -> tuple[int, int] | None:
    """Its row, and the labels' column."""
    for start, (_, row) in enumerate(rows[:_ROWS_ABOVE_A_HEADER]):
        names = [name.strip().casefold() for name in row]
        if sum(map(bool, names)) < 2 and wanted[0] != _PAIRS[0][0]:  # a title, unless texts alone will do
            continue
        if found := [names.index(name) for name in wanted if name in names]:
            return start, found[0]
        if wanted[0].isdecimal() and 1 <= int(wanted[0]) <= len(names):
            return start, int(wanted[0]) - 1
    return None


def _no_header(target: str | None) -> tuple[int, int]:
    names = repr(target) if target else f"{', '.join(_LABELS[:-1])} or {_LABELS[-1]}"
    raise InputError(f"it needs a header with a column of texts and one named {names}; `target` names another")


def _text_columns(names: list[str], labels: list[int], body: Rows) -> list[int]:
    if usual := next((each for each in _TEXTS if {*each} <= {*names}), None):
        return [names.index(name) for name in usual]
    others = [k for k in range(len(names)) if k not in labels]
    wordy = [k for k in others if 2 * sum(" " in row[k].strip() for _, row in body) > len(body)]
    only_one = len(others) == 1 and any(map(str.isalpha, "".join(row[others[0]] for _, row in body)))
    if len(wordy) != 1 and not only_one:
        raise InputError(
            "it is not clear which column holds the texts; name it text, or a pair sentence1 and sentence2"
        )
    return wordy or others


def _of_text(path: Path, wanted: tuple[str, ...]) -> Rows:
    with open_text(path) as file:
        lines = [*lines_of(file)]
    if any("\0" in line for line in lines):
        raise InputError("it is no text; save it as CSV or TSV")
    head = [line for line in lines if line.strip()][:_ROWS_ABOVE_A_HEADER]
    for separator in _SEPARATORS:
        rows = [(0, [cell.strip(' "\n') for cell in line.split(separator)]) for line in head]
        if _header(rows, wanted):
            return _split(lines, separator)
    return []


def _split(lines: list[str], separator: str) -> Rows:
    """In files with tabs, such as GLUE's, quotation marks are often just text. They are, if each line is a row so."""
    plain = _filled([(number, line.rstrip("\n").split(separator)) for number, line in enumerate(lines, start=1)])
    widths = {*itertools.dropwhile(lambda width: width == 1, (len(row) for _, row in plain))}  # less any title
    if separator == "\t" and len(widths) == 1:
        return [(line, [*map(_unquoted, row)]) for line, row in plain]
    reader = csv.reader(io.StringIO("".join(lines)), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return _filled([(reader.line_num, row) for row in reader])
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: its quotation marks do not pair up ({error})") from None


def _unquoted(cell: str) -> str:
    quoted = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
    return cell[1:-1].replace('""', '"') if quoted else cell


def _of_workbook(path: Path, sheet: str | None) -> Rows:
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, keep_default_na=False)
    except Exception as error:  # each library has its own exceptions for a damaged file
        raise InputError(f"it is damaged, or no workbook ({type(error).__name__}: {error})") from error
    chosen = [each for name, each in sheets.items() if len(each) and (sheet or name).casefold() == name.casefold()]
    if len(chosen) != 1:
        raise InputError(f"choose one of {[*sheets]} with `sheet`")
    return _filled([*enumerate(chosen[0].to_numpy().tolist(), start=1)])


def _filled(rows: Rows) -> Rows:
    return [(line, row) for line, row in rows if any(cell.strip() for cell in row)]
