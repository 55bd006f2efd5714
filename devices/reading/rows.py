"""Which rows of a table are readings, and of which state and cell."""

from typing import NamedTuple

import numpy as np

from devices.errors import InputError
from devices.reading import columns
from devices.reading.measurements import check_size
from devices.reading.roles import Roles
from devices.reading.table import Table

_SUMMARIES = {"total", "totals", "sum", "mean", "average", "avg", "std", "stdev", "median", "grand total"}
_MOST_STRAY = 0.05


class Group(NamedTuple):
    state: str
    cell: str
    rows: np.ndarray


def data_rows(table: Table, roles: Roles, warnings: list[str]) -> np.ndarray:
    """Leaves out empty rows, and rows that are no readings: remarks, totals, a repeated header, too many cells."""
    filled = ~np.isnan(table.values)
    has_numbers = filled.any(1)
    width = table.values.shape[1]
    full = [
        k
        for k in np.flatnonzero(table.numeric).tolist()
        if k not in (roles.state, roles.cell, *roles.address) and filled[:, k].mean() > 0.5
    ]
    stray = np.asarray(table.words[:, [*full, *roles.values]].any(1))
    if table.codes is not None:
        summaries = [code for code, text in enumerate(table.texts) if text.lower().strip(": ") in _SUMMARIES]
        labels = np.asarray(np.isin(table.codes, summaries).any(1))
        stray |= labels
        stray[1:] |= (labels & ~has_numbers)[:-1]  # the figure stands under its label
    if roles.time in full:  # and one with no label stands past the last time
        stray[np.flatnonzero(filled[:, roles.time])[-1] + 1 :] |= len(roles.times) < 2
    if (named := max(table.names, default=width) + 1) < min(width, 64):
        stray |= filled[:, named:].any(1)
    blank = ~has_numbers & ~table.words.any(1)
    if (stray := stray & ~blank).any():
        row = int((stray & has_numbers).argmax() if (stray & has_numbers).any() else stray.argmax())
        cells = ", ".join(filter(None, (table.text(row, k) for k in range(min(width, 8)))))[:80]
        example = f"{table.place(row)}: {cells!r}"
        remarks = table.words[:, 0] & ~has_numbers
        if (stray & ~remarks).sum() > max(5, _MOST_STRAY * len(filled)):
            raise InputError(
                f"{stray.sum():,} rows hold text among the numbers, or more cells than the header, as in {example}; "
                "check the separator and the decimal mark"
            )
        warnings.append(f"Rows that are not readings were left out ({stray.sum():,}), such as {example}.")
    return ~stray & (~blank | (width == 1))


def grouped(table: Table, roles: Roles, keep: np.ndarray, warnings: list[str]) -> list[Group]:
    (states, state_names), (cells, cell_names) = (
        (np.zeros(len(keep), np.int8), [""]) if column is None else columns.labels(table, column)
        for column in (roles.state, roles.cell)
    )
    for column in roles.address:
        cells, cell_names = _within(cells, cell_names, *columns.labels(table, column))
    if (unlabelled := keep & ((states < 0) | (cells < 0))).any():
        first = table.place(int(unlabelled.argmax()))
        where = f"Rows have no state or no cell ({unlabelled.sum():,}), the first at {first}"
        if unlabelled.mean() > _MOST_STRAY:
            raise InputError(f"{where}; fill them in")
        warnings.append(f"{where}; they were left out.")
    rows = np.flatnonzero(keep & ~unlabelled)
    if not len(rows):
        raise InputError("it holds no readings")
    check_size(len(rows) * len(roles.values), max(len(state_names), len(cell_names)))
    keys = states[rows].astype(np.int64) * len(cell_names) + cells[rows]
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order])) + 1
    check_size(0, (len(starts) + 1) * len(roles.values))
    return [Group(state_names[states[p[0]]], cell_names[cells[p[0]]], p) for p in np.split(rows[order], starts)]


def _within(first: np.ndarray, names: list[str], second: np.ndarray, others: list[str]) -> tuple[np.ndarray, list[str]]:
    """Two columns of labels as one."""
    check_size(0, max(len(names), len(others)))
    known = (first >= 0) & (second >= 0)
    joined = np.full(len(first), -1)
    pairs, joined[known] = np.unique(first[known] * len(others) + second[known], return_inverse=True)
    check_size(0, len(pairs))
    return joined, [f"{names[pair // len(others)]},{others[pair % len(others)]}" for pair in pairs.tolist()]
