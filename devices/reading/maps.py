"""Values that are paired by their place: two maps of one array, two columns, or one map at several ages."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from devices.errors import InputError, mistakes_in
from devices.reading import columns
from devices.reading.conversion import quantity_of, to_conductance, without_overflows
from devices.reading.formats import read_tables
from devices.reading.measurements import Measurements, Trace, check_size
from devices.reading.names import plain, without_unit
from devices.reading.roles import Roles
from devices.reading.rows import data_rows
from devices.reading.table import Layout, Table
from devices.reading.unit_columns import unit_columns
from devices.reading.units import ELECTRICAL
from devices.shapes.law import Floats

_LABELS = r"rows?|col(umn)?s?|wl|bl|x|y|channel|output(no|index)|cell|device|addr(ess)?|index|idx|id|sample|n|no"


class Map(NamedTuple):
    """Rows and columns of a table. `labels` holds the columns that name a row, such as its cell."""

    table: Table
    rows: np.ndarray
    columns: list[int]
    labels: dict[str, list[str]]


def paired(paths: Sequence[Path], layout: Layout, found: Measurements) -> list[Path]:
    """Traces whose `controls` are the targets: one for a file, or for products one for each of the array's columns.

    Returns the files that held the targets.
    """
    if layout.kind == "programming" and len(edges := _edges(paths, layout)) == 2:
        for path in paths:
            with mistakes_in(path):
                _in_windows(path, edges, layout, found)
        return []
    if len(layout.targets) not in (1, len(paths)):
        raise InputError(f"give `targets` once, or once for each of the {len(paths)} files")
    files = []
    for path, given in zip(paths, layout.targets * len(paths), strict=False):
        if _is_a_file(given):
            wanted, actual = _aligned([Path(given), path], layout, found)
            files.append(Path(given))
        else:
            with mistakes_in(path):
                wanted, actual = _two_columns(path, given, layout, found)
        with mistakes_in(path):
            values, controls = _values(actual, layout, found), _values(wanted, layout, found, actual)
        found.taken.append(
            f"{path.name}: {' x '.join(map(str, values.shape))} values, each against its place in {given}"
        )
        found.dropped += int(np.isnan(values + controls).sum())
        for name, where in _outputs(actual, values) if layout.kind == "products" else [("all", np.s_[:, :])]:
            trace = Trace(name, path.name, values[where].ravel(), ordered=False, controls=controls[where].ravel())
            found.traces.append(trace.part(np.isfinite((values + controls)[where].ravel())))
    return list(dict.fromkeys(files))


def _is_a_file(given: str) -> bool:
    return Path(given).suffix[1:2].isalpha() or Path(given).is_file()


def _edges(paths: Sequence[Path], layout: Layout) -> list[str]:
    """Two columns, as "3,4" or for one file each on its own, are the ends of a window."""
    if any(map(_is_a_file, layout.targets)):
        return []
    if len(layout.targets) == len(paths) == 1 or len(layout.targets) < len(paths):
        return layout.targets[0].split(",") if _is_a_pair(paths[0], layout) else []
    return [*layout.targets] if len(paths) == 1 else []


def _is_a_pair(path: Path, layout: Layout) -> bool:
    """Or has one column a comma in its name?"""
    given = layout.targets[0]
    with mistakes_in(path):
        return "," in given and plain(given) not in map(
            plain, _largest_table(path, layout, Measurements()).names.values()
        )


def _in_windows(path: Path, edges: list[str], layout: Layout, found: Measurements) -> None:
    """Each target is its window's middle, as a conductance."""
    table = _largest_table(path, layout, found)
    ends = [*map(table.find, edges)]
    actual = _map(table, layout, ends, found)
    if len(actual.columns) != 1:
        raise InputError(f"the values could be in column {table.listed(actual.columns)}; choose one with `value`")
    values = _values(actual, layout, found)[:, 0]
    limits = _values(actual._replace(columns=ends), layout, found, actual)
    given = table.values[actual.rows][:, ends]
    if quantity_of(table.heading(actual.columns[0]), layout.unit) == "resistance":
        limits[np.isnan(limits) & (given > given[:, ::-1])] = 0  # a limit so high that it stands for none
    middle = limits.mean(1)
    half = np.ptp(limits, axis=1) / 2
    found.taken.append(f"{path.name}: {len(values):,} values, each against the window in column {table.listed(ends)}")
    found.dropped += int(np.isnan(values + middle).sum())
    trace = Trace("all", path.name, values, ordered=False, controls=middle, tolerances=half)
    found.traces.append(trace.part(np.isfinite(values + middle)))


def at_ages(paths: Sequence[Path], layout: Layout, found: Measurements) -> None:
    """Each file has every cell once, at that file's age."""
    if len(layout.age) != len(paths) or len(paths) < 2:
        raise InputError(f"give `age` once for each of two or more files, in their order; there are {len(paths)}")
    maps = _aligned(paths, layout, found)
    values = np.stack([_values(each, layout, found).ravel() for each in maps], axis=1)
    check_size(values.size, len(values))
    temperatures = np.broadcast_to(layout.temperature, len(paths)) if layout.temperature else None
    state = None if layout.state in (None, "none") else maps[0].table.find(str(layout.state))
    for number, (readings, row) in enumerate(zip(values, maps[0].rows.repeat(len(maps[0].columns)), strict=True)):
        name = "all" if state is None else maps[0].table.text(row, state)
        trace = Trace(name, str(number), readings, np.array(layout.age), temperatures=temperatures)
        found.traces.append(trace.part(np.isfinite(readings)))
    found.dropped += int(np.isnan(values).sum())
    found.taken += [
        f"{path.name}: {len(values):,} cells, by their places, at {age:g} s"
        for path, age in zip(paths, layout.age, strict=True)
    ]


def _aligned(paths: Sequence[Path], layout: Layout, found: Measurements) -> list[Map]:
    maps = []
    for path in paths:
        with mistakes_in(path):
            maps.append(_map(_largest_table(path, layout, found), layout, [], found))
    for path, each in zip(paths[1:], maps[1:], strict=True):
        sizes = [f"{len(one.rows)} x {len(one.columns)}" for one in (maps[0], each)]
        if sizes[0] != sizes[1]:
            raise InputError(f"{paths[0]} holds {sizes[0]} values and {path} {sizes[1]}; they must pair up by place")
        if other := [name for name, labels in each.labels.items() if maps[0].labels.get(name, labels) != labels]:
            raise InputError(f"{paths[0]} and {path} differ in the column {other[0]!r}; sort them alike")
    return maps


def _two_columns(path: Path, name: str, layout: Layout, found: Measurements) -> tuple[Map, Map]:
    table = _largest_table(path, layout, found)
    actual = _map(table, layout, [column := table.find(name)], found)
    if len(actual.columns) != 1:
        raise InputError(f"the values could be in column {table.listed(actual.columns)}; choose one with `value`")
    return actual._replace(columns=[column]), actual


def _largest_table(path: Path, layout: Layout, found: Measurements) -> Table:
    tables = [
        each for each in read_tables(path, layout) if layout.sheet is None or plain(each.part) == plain(layout.sheet)
    ]
    tables.sort(key=lambda table: -np.isfinite(table.values).sum())
    if not tables:
        raise InputError(f"it holds no table of numbers{f' named {layout.sheet!r}' if layout.sheet else ''}")
    if len(tables) > 1 and tables[1].values.size > tables[0].values.size / 2:
        raise InputError(f"the map could be {tables[0].part!r} or {tables[1].part!r}; choose with `sheet`")
    found.simulated |= tables[0].simulated
    return tables[0]


def _map(table: Table, layout: Layout, taken: list[int], found: Measurements) -> Map:
    """All columns of numbers, less those that label the rows."""
    filled = ~np.isnan(table.values)
    free = [k for k in range(layout.skip_columns or 0, filled.shape[1]) if k not in (*taken, *unit_columns(table))]
    labels = [k for k in free if (filled[:, k] | table.words[:, k]).any() and _labels_rows(table, k, layout)]
    chosen = [table.find(name) for name in layout.value if name.lower() != "all"]
    if not chosen:
        chosen = [k for k in free if k not in labels and filled[:, k].any()]
        chosen = [k for k in chosen if table.heading(k).role in ELECTRICAL] or chosen
        if (
            len({re.sub(r"\d", "", plain(table.names.get(k, ""))) for k in chosen if len(table.names.get(k, "")) > 2})
            > 1
        ):
            raise InputError(f"the values could be in column {table.listed(chosen)}; choose with `value`")
    if not chosen or {*chosen} & {*taken}:
        raise InputError("it has no column of values; pass `value`")
    rows = np.flatnonzero(data_rows(table, Roles([*chosen, *taken]), found.warnings))
    rows = rows[: np.flatnonzero(filled[rows].any(1))[-1:].sum() + 1]
    check_size(len(rows) * len(chosen), 1)
    named = {
        plain(table.names[k]): [table.text(row, k).casefold() for row in rows.tolist()]
        for k in labels
        if k in table.names
    }
    return Map(table, rows, chosen, named)


def _labels_rows(table: Table, column: int, layout: Layout) -> bool:
    name = table.names.get(column, "")
    values = table.values[:, column]
    values = values[np.isfinite(values)]
    if not table.numeric[column] or column in [
        table.find(each) for each in (layout.state, layout.cell) if each not in (None, "none")
    ]:
        return True
    is_named = bool(re.fullmatch(f"{_LABELS}|state|level", plain(without_unit(name))))
    return bool((values % 1 == 0).all()) and (is_named or (len(values) > 3 and bool((np.diff(values) == 1).all())))


def _values(of: Map, layout: Layout, found: Measurements, beside: Map | None = None) -> Floats:
    """Conductances, or for products the numbers in SI. Targets with no unit have that of the values `beside` them."""
    numbers = [columns.numbers(of.table, k) for k in of.columns]
    if layout.kind == "products":
        return without_overflows(
            np.stack([y[of.rows] * (head.unit.factor if head.unit else 1) for y, head in numbers], 1)
        )
    converted = []
    for values, heading in numbers:
        if beside and not heading.unit:
            heading = beside.table.heading(beside.columns[0])
        converted.append(to_conductance(values[of.rows], heading, layout))
    found.in_siemens &= all(each.in_siemens for each in converted)
    found.warnings += filter(None, dict.fromkeys(each.warning for each in converted))
    return np.stack([each.values for each in converted], axis=1)


def _outputs(of: Map, values: Floats) -> list[tuple[str, tuple]]:
    """The array's columns: those of a map, or as a long table names them."""
    names = next(
        (each for name, each in of.labels.items() if re.fullmatch(r"col(umn)?s?|bl|channel|output\w*", name)), None
    )
    if values.shape[1] > 1 or names is None:
        return [(str(k + 1), np.s_[:, k]) for k in range(values.shape[1])]
    labels = np.array(names)
    check_size(0, 25 * len({*names}))
    return [(name, np.s_[labels == name, 0]) for name in sorted({*names}, key=lambda name: (len(name), name))]
