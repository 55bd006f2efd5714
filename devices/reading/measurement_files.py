"""Reading measurement files."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from devices.cards.sections import SourceFile
from devices.errors import InputError, mistakes_in
from devices.files import sha256
from devices.reading import maps
from devices.reading.formats import read_tables
from devices.reading.long_table import traces_in_columns
from devices.reading.measurements import Measurements, Trace, check_size
from devices.reading.step_tables import step_table_in
from devices.reading.table import Layout, MissingColumnError, Table
from devices.reading.wide_table import traces_in_rows

_FEWEST_VALUES = 30  # in a sheet or group beside larger ones: fewer are notes
_FAR = 20  # times
_SWITCHING = re.compile(r"(?<![a-z])(p[\s_-]?(sw(itch)?|set|reset)|prob(ability|abilities)?)(?![a-z])", re.IGNORECASE)
_CELL = re.compile(r"(?<![a-z])(cell|device|dev|dut)[\s_#-]*\d+", re.IGNORECASE)


def read_measurements(paths: Sequence[Path], layout: Layout) -> Measurements:
    """Files with a state column are cells of the same states. Any other file or sheet is a state of its own."""
    if len(layout.temperature) not in (0, 1, len(paths)):
        raise InputError(f"give `temperature` once, or once for each of the {len(paths)} files")
    _check_kind(layout)
    if layout.targets or layout.age:
        return _read_maps(paths, layout)
    found = Measurements()
    scaled = {}
    stems = [path.name.removesuffix(".gz").rpartition(".")[0] or path.name for path in paths]
    for number, (path, stem) in enumerate(zip(paths, stems, strict=True)):
        name = "" if len(paths) == 1 else stem if stems.count(stem) == 1 else str(path)
        with mistakes_in(path):
            parts = _read_file(path, layout, name, found.warnings)
        source = SourceFile(name=path.name, sha256=sha256(path))
        if twin := next((each for each in found.sources if each.sha256 == source.sha256), None):
            raise InputError(f"{path}: it has the same content as {twin.name}; give each file once")
        found.sources.append(source)
        several = len(paths) > 1 or len(parts) > 1
        for place, part in parts.items():
            degrees = layout.temperature[number % len(layout.temperature)] if layout.temperature else None
            found.traces += part.traces if degrees is None else [_baked(trace, degrees) for trace in part.traces]
            found.step_tables += part.step_tables
            found.dropped += int(part.dropped)
            found.simulated |= part.simulated
            found.taken.append(f"{place}: {'; '.join(dict.fromkeys(part.taken))}")
            found.warnings += [f"{place}: {text}" if "line " in text and several else text for text in part.warnings]
            scaled[part.in_siemens] = place
        check_size(sum(len(trace.values) for trace in found.traces), len(found.traces))
    if len(scaled) > 1:
        raise InputError(f"{scaled[True]} has a unit and {scaled[False]} has none; pass `unit`, or fit them apart")
    if found.step_tables and found.traces:
        raise InputError("some files are CrossSim tables and others are ramps; fit them apart")
    _sort_out_cells(found)
    found.in_siemens = True in scaled
    found.warnings = list(dict.fromkeys(found.warnings))
    return found


def _check_kind(layout: Layout) -> None:
    if layout.kind == "products" and not layout.targets:
        raise InputError("`kind=products` needs `targets`: the file or the column of the ideal outputs")
    if layout.targets and layout.kind not in ("programming", "products"):
        raise InputError("`targets` goes with `kind=programming` or `kind=products`")
    if (layout.age or layout.temperature) and layout.kind != "relaxation":
        raise InputError("`age` and `temperature` go with `kind=relaxation`")


def _read_maps(paths: Sequence[Path], layout: Layout) -> Measurements:
    found = Measurements()
    with np.errstate(all="ignore"):
        if layout.targets:
            paths = [*paths, *maps.paired(paths, layout, found)]
        else:
            maps.at_ages(paths, layout, found)
    found.sources = [SourceFile(name=path.name, sha256=sha256(path)) for path in paths]
    if len({source.sha256 for source in found.sources}) < len(found.sources):
        raise InputError("two of the files have the same content; give each file once")
    found.warnings = list(dict.fromkeys(found.warnings))
    return found


def _baked(trace: Trace, degrees: float) -> Trace:
    return replace(trace, temperatures=np.full(len(trace.values), degrees))


def _sort_out_cells(found: Measurements) -> None:
    """Labels such as `dev1_level0`, or a sheet `Device 1` with a column `level 0`, name a cell and a state."""
    cells = [_CELL.search(trace.state) for trace in found.traces]
    states = [" ".join(_CELL.sub(" ", trace.state).replace("_", " ").strip(" -").split()) for trace in found.traces]
    if all(cells) and all(states) and 1 < len({*states}) < len({trace.state for trace in found.traces}):
        example = found.traces[0].state
        found.taken.insert(0, f"cells and states from the names: {example!r} is a cell of the state {states[0]!r}")
        found.traces = [
            replace(trace, state=state, cell=f"{trace.state} {trace.cell}".strip())
            for trace, state in zip(found.traces, states, strict=True)
        ]


def _read_file(path: Path, layout: Layout, name: str, warnings: list[str]) -> dict[str, Measurements]:
    tables = _chosen(read_tables(path, layout), layout, warnings)
    parts, missing = {}, []
    for table in tables:
        part = table.part if len(tables) > 1 else ""
        place = f"{path.name} {part}".strip()
        if steps := step_table_in(table, layout):
            parts[place] = Measurements(taken=["a CrossSim table of one pulse's change"], step_tables=[steps])
            continue
        _refuse_what_are_no_readings(table, layout)
        by_rows = layout.rows or (len(table.values) == 1 and not table.names)
        try:
            with np.errstate(all="ignore"):
                found = (traces_in_rows if by_rows else traces_in_columns)(table, layout, f"{name} {part}".strip())
        except MissingColumnError as error:
            missing.append(f"{part}: {error}" if part else str(error))
            continue
        except InputError as error:
            raise InputError(f"{part}: {error} (`sheet` picks one sheet or group)" if part else error) from None
        found.simulated = table.simulated
        found.traces = [replace(trace, interval=layout.interval or _interval(trace, table)) for trace in found.traces]
        parts[place] = found
    if not parts:
        raise InputError(missing[0])
    warnings += [f"Left out {each}." for each in missing]
    return parts


def _refuse_what_are_no_readings(table: Table, layout: Layout) -> None:
    for column, name in table.names.items() if not layout.value else ():
        values = table.values[:, column] if column < table.values.shape[1] else np.zeros(0)
        if _SWITCHING.search(name) and np.isfinite(values).any() and np.nanmin(values) >= 0:
            raise InputError(
                f"column {table.label(column)} is a switching probability, as against a pulse's voltage, and no kind "
                "of fit takes that; a card needs readings of conductance"
            )
    if table.names or layout.rows or layout.kind not in ("read-noise", "programming") or len(table.values) < 6:
        return
    first, rest = table.values[0], np.ma.masked_invalid(table.values[1:])
    scatters = (np.ma.diff(rest, axis=0) < 0).any(0).filled(False) & np.isfinite(first)
    is_far = ((rest.min(0) > 0) & ((first < rest.min(0) / _FAR) | (first > rest.max(0) * _FAR))).filled(False)
    if 2 * (is_far & scatters).sum() > scatters.sum():
        raise InputError(
            f"{table.place(0)} is far from all the numbers below it, as labels would be; delete it, or write its "
            "labels as text, such as V=1.2"
        )


def _chosen(tables: list[Table], layout: Layout, warnings: list[str]) -> list[Table]:
    if not tables:
        raise InputError("it holds no table of numbers")
    if layout.sheet is not None:
        if named := [table for table in tables if table.part.casefold() == layout.sheet.strip("/").casefold()]:
            return named
        raise InputError(f"it has no sheet or group {layout.sheet!r}; choose from {[table.part for table in tables]}")
    large = [table for table in tables if np.isfinite(table.values).sum() >= _FEWEST_VALUES] or tables
    warnings += [f"Left out {table.part!r}, which holds few numbers." for table in tables if table not in large]
    if len({table.part for table in large}) < len(large):
        return [replace(table, part=f"{table.part} ({len(table.values)} rows)".strip()) for table in large]
    return large


def _interval(trace: Trace, table: Table) -> float | None:
    """The usual step of time. Where the clock is coarser than the reads, its ticks are shared out among them."""
    if trace.times is None or len(times := trace.times[np.isfinite(trace.times)]) < 2:
        return table.interval
    steps = np.diff(times)
    ticks = np.flatnonzero(steps > 0)
    if len(ticks) > 0.9 * len(steps):
        typical = np.median(steps[ticks])
        return float(steps[(steps > 0) & (steps < 2.5 * typical)].mean())
    return float((times[ticks[-1]] - times[ticks[0]]) / (ticks[-1] - ticks[0])) or None if len(ticks) > 1 else None
