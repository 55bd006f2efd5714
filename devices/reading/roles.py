"""Which columns of a table hold the readings, the state, the cell, the time and the counts."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from devices.errors import InputError
from devices.reading.names import plain
from devices.reading.table import Layout, Table
from devices.reading.unit_columns import unit_columns
from devices.reading.units import ELECTRICAL
from devices.shapes.law import Floats

_DERIVED = {
    "mean",
    "avg",
    "average",
    "median",
    "min",
    "max",
    "smoothed",
    "smooth",
    "filtered",
    "fit",
    "ref",
    "reference",
}
_ADDRESSES = (("row", "col"), ("row", "column"), ("wl", "bl"), ("wordline", "bitline"))
_MOST_COLUMNS = 10_000
_SAMPLE = 100_000


@dataclass(frozen=True)
class Roles:
    """Columns, counted from 0. With `edges`, the two value columns are the ends of a histogram's bins.

    `address` holds further columns that name the cell, such as its column beside its row.
    """

    values: list[int]
    state: int | None = None
    cell: int | None = None
    address: tuple[int, ...] = ()
    time: int | None = None
    counts: int | None = None
    temperature: int | None = None
    voltages: tuple[int, ...] = ()
    times: tuple[int, ...] = ()
    others: tuple[int, ...] = ()
    edges: bool = False


def find_roles(table: Table, layout: Layout) -> Roles:
    rows, width = table.values.shape
    picked = any(name.lower() != "all" for name in layout.value)
    wide = width > _MOST_COLUMNS or (width > 4 * rows and rows < 50 and not layout.value)
    if wide or (not picked and _runs_along_rows(table)):
        raise InputError(f"it has {rows} rows and {width:,} columns; if each row is a trace, pass `rows`")
    given = {role: getattr(layout, role) for role in ("state", "cell", "time", "counts")}
    address = _address(table, layout)
    named = {role: name for role, name in given.items() if name and not (address and role == "cell")}
    chosen = {role: table.find(name) for role, name in named.items() if name.lower() != "none"}
    if address:
        chosen["cell"] = address[0]
        given["cell"] = "given"
    values = [table.find(name) for name in layout.value if name.lower() != "all"]
    if twice := [column for column in chosen.values() if [*values, *chosen.values()].count(column) > 1]:
        raise InputError(f"column {table.label(twice[0])} is given for two purposes")
    # A Tektronix export has a few settings in columns beside the readings.
    cells = (~np.isnan(table.values) | table.words).sum(0)
    filled = cells > min(30, rows // 4) if not table.names else cells > 0
    taken = {*values, *chosen.values(), *address, *unit_columns(table)}
    free = [column for column in range(layout.skip_columns or 0, width) if filled[column] and column not in taken]
    by_role: dict[str | None, list[int]] = defaultdict(list)
    for column in free:
        by_role[_role(table, column)].append(column)
    for role in given:
        found = by_role[role]
        if given[role] is None and found:
            if len(found) > 1 and role != "time":
                raise InputError(f"the {role} could be column {table.listed(found)}; choose with `{role}`")
            chosen[role] = max(found, key=lambda column: (table.numeric[column], column * ~table.numeric[column]))
    if layout.kind == "relaxation" and by_role["temperature"] and not layout.temperature:
        chosen["temperature"] = by_role["temperature"][0]
    if not values:
        values = _readings(table, by_role, every=bool(layout.value))
    if words := [column for column in values if not table.numeric[column]]:
        row = int(table.words[:, words[0]].argmax())
        held = f"{table.place(row)} holds {table.text(row, words[0])[:40]!r}"
        raise InputError(f"column {table.label(words[0])} does not hold numbers: {held}")
    swept = layout.kind in ("iv-sweep", "pulse-ramp") or {*by_role["voltage"]} - {*values}
    if "counts" not in chosen and layout.counts is None and not swept:
        chosen |= _counts_by_content(table, values, [column for column in free if column not in chosen.values()])
    edges = "counts" in chosen and len(values) == 2
    if len(values) > 1 and not edges and not layout.value and {"state", "cell", "counts"} & set(chosen):
        kinds = {plain(re.sub(r"\d", "", table.names.get(column, ""))) for column in values}
        if len(kinds) > 1:
            raise _ask(table, values)
    others = [column for column in free if column not in (*values, *chosen.values())]
    return Roles(
        values,
        **chosen,
        address=address[1:],
        voltages=tuple(column for column in by_role["voltage"] if column in others and table.numeric[column]),
        times=tuple(column for column in by_role["time"] if table.numeric[column] and layout.time is None),
        others=tuple(column for column in others if column not in by_role["time"]),
        edges=edges,
    )


def _runs_along_rows(table: Table) -> bool:
    """A trace's neighbours are more alike than those of different cells are."""
    corner = table.values[:200, -200:]
    if min(corner.shape) < 2 or corner.shape[1] < 20:
        return False
    down, across = (np.nanmedian(np.abs(np.diff(corner, axis=axis))) for axis in (0, 1))
    return bool(down > 2 * across)


def _address(table: Table, layout: Layout) -> tuple[int, ...]:
    """The columns of a `cell` such as "Row,Col"; or, by their names, a row and a column of the array that repeat."""
    if layout.cell:
        several = "," in layout.cell and layout.cell not in table.names.values()
        return tuple(map(table.find, layout.cell.split(","))) if several else ()
    given = [table.find(name) for name in (layout.state, layout.time) if name and name.lower() != "none"]
    names = {plain(name): k for k, name in table.names.items() if k < table.values.shape[1] and k not in given}
    if any(table.heading(column).role == "cell" for column in names.values()):
        return ()
    for pair in _ADDRESSES:
        found = tuple(names[name] for name in pair if name in names)
        if len(found) == 2 and len(np.unique(table.values[:_SAMPLE, found], axis=0)) <= len(table.values[:_SAMPLE]) / 2:
            return found
    return ()


def _role(table: Table, column: int) -> str | None:
    """The role in the name, unless the contents contradict it."""
    role = table.heading(column).role
    sample = _sample(table, column)
    if not table.numeric[column]:
        return role if role in ("state", "cell", "time", "temperature") else "text"
    whole = bool((sample % 1 == 0).all())
    steps = np.diff(sample)
    if role in (None, "counts") and len(steps) > 2 and (steps == 1).all():
        return "index"
    if role is None and len(steps) > 2 and (steps > 0).all() and not any(table.names.values()):
        return "rising"
    # "cell 1", "cell 2" and "state 0", "state 1" head traces, not labels.
    repeats = len(np.unique(sample)) <= len(sample) / 2
    numbered = bool(re.search(r"\d|[\s_-][A-Za-z]$", table.names.get(column, "")))
    if role in ("state", "cell", "index") and ((numbered and not whole) or not (whole or repeats)):
        unit = table.heading(column).unit
        return unit.quantity if unit else None
    return role


def _readings(table: Table, by_role: dict[str | None, list[int]], every: bool) -> list[int]:
    electrical = [role for role in ELECTRICAL if by_role[role]]
    if electrical == ["resistance", "current"] and _is_ohms_law(table, by_role):
        electrical = ["current"]
    unknown = sorted(by_role["value"] + by_role[None])
    if every:
        found = sorted(column for role in (*ELECTRICAL, "value", None) for column in by_role[role])
    elif len(electrical) > 1:
        raise _ask(table, sorted(column for role in electrical for column in by_role[role]))
    elif electrical:
        found = _traces_among(table, by_role[electrical[0]], electrical[0])
    else:
        found = by_role["value"] or unknown or by_role["voltage"] or by_role["rising"]
        if len(found) > 1 and not by_role["counts"] and not _alike(table, found):
            raise _ask(table, found)
    if not found:
        raise _ask(table, list(range(table.values.shape[1])))
    return found


def _is_ohms_law(table: Table, by_role: dict[str | None, list[int]]) -> bool:
    """A source-measure unit logs V, I and their quotient."""
    if any(len(by_role[role]) != 1 for role in ("voltage", "current", "resistance")):
        return False
    v, i, r = (table.values[:_SAMPLE, by_role[role][0]] for role in ("voltage", "current", "resistance"))
    ratio = np.abs(r * i / v)
    return bool(np.nanmedian(np.abs(ratio / np.nanmedian(ratio) - 1)) < 1e-3)


def _traces_among(table: Table, columns: list[int], quantity: str) -> list[int]:
    """Of several columns of one quantity, those that are readings. Currents are often one cell's other terminals."""
    samples = {column: _sample(table, column) for column in columns}
    varying = [column for column in columns if len(samples[column]) and np.ptp(samples[column])] or columns
    found = [column for column in varying if not _DERIVED & set(table.heading(column).words)] or varying
    if len(found) > 1 and _DERIVED & set(table.heading(found[0]).words):
        raise _ask(table, found)
    if len(found) > 1 and quantity == "current":
        stems = {
            table.heading(column).words[: 1 if "cell" in table.heading(column).words else None] for column in found
        }
        if len(stems) > 1 or len({np.sign(samples[column].sum()) for column in found}) > 1:
            raise _ask(table, found)
    return found


def _counts_by_content(table: Table, values: list[int], free: list[int]) -> dict[str, int]:
    """Readings are never evenly spaced, and the centres of a histogram's bins are."""

    def even(column: int) -> bool:
        steps = np.diff(_sample(table, column))
        return len(steps) > 3 and steps[0] != 0 and np.ptp(steps) < 0.02 * abs(steps[0])

    def tallies(column: int) -> bool:
        sample = _sample(table, column)
        whole = len(sample) > 3 and (sample % 1 == 0).all() and sample.min() >= 0
        return bool(whole and max(sample[0], sample[-1]) < sample.max() / 3)

    others = [column for column in free if column not in values and table.numeric[column]]
    if not others:
        return {}
    if even(values[0]) and len(counts := [column for column in others if tallies(column)]) == 1:
        return {"counts": counts[0]}
    if even(values[0]) or (
        not table.names and len(table.values) < 2000 and tallies(values[0]) and any(map(even, others))
    ):
        raise InputError(
            "it looks like a histogram; pass `value` for the bins and `counts` for the number of readings in each, or "
            f"`counts=none` if it is not one. The columns are {table.listed(sorted([*values, *others]))}"
        )
    return {}


def _alike(table: Table, columns: list[int]) -> bool:
    """Do columns with no telling names look like traces of one kind?"""
    stems = {table.heading(column).words[:1] for column in columns}
    samples = [_sample(table, column) for column in columns]
    sizes = [np.abs(sample).mean() for sample in samples]
    noisy = all(len(np.unique(sample)) > min(10, len(sample) / 2) and (sample % 1).any() for sample in samples)
    lettered = all(len(table.names.get(column, "")) == 1 for column in columns)
    return bool((len(stems) == 1 or lettered) and noisy and max(sizes) < 1000 * min(sizes))


def _sample(table: Table, column: int) -> Floats:
    values = table.values[:_SAMPLE, column]
    return values[np.abs(values) < 1e37]


def _ask(table: Table, columns: list[int]) -> InputError:
    rows = "; if each row is a trace, pass `rows`" if len(columns) >= 20 else ""
    return InputError(
        f"the readings could be in column {table.listed(columns)}; choose with `value`, once for each trace, "
        f"or pass `value=all` if each column is one{rows}"
    )
