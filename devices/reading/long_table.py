"""Traces from a table whose readings run down its columns, or are counted in a histogram."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from devices.errors import InputError
from devices.reading import columns, voltages
from devices.reading.clocks import in_order, in_runs, with_one_clock
from devices.reading.conversion import Converted, quantity_of, to_conductance
from devices.reading.measurements import Measurements, Trace, check_size
from devices.reading.names import Heading
from devices.reading.roles import Roles, find_roles
from devices.reading.rows import Group, data_rows, grouped
from devices.reading.table import Layout, Table
from devices.reading.unused_columns import ask_about_unused, varying_unused
from devices.shapes.law import Floats


def _bin_centres(table: Table, roles: Roles, values: Floats, words: tuple[str, ...]) -> Floats:
    if roles.edges:
        ends = columns.numbers(table, roles.values[1])[0]
        if not np.nanmedian(np.abs(values[1:] - ends[:-1])) < 0.01 * np.nanmedian(np.abs(ends - values)):
            raise InputError(f"columns {table.listed(roles.values)} are not the two ends of the bins; pass `value`")
        return (values + ends) / 2
    side = bool({"left", "low", "lower", "start"} & set(words)) - bool({"right", "high", "upper", "end"} & set(words))
    return values + side * np.nanmedian(np.abs(np.diff(values))) / 2 if side else values


def _by_their_counts(centres: Floats, table: Table, rows: np.ndarray, column: int) -> Floats:
    counts = np.nan_to_num(table.values[rows, column], posinf=-1)
    if (bad := (counts < 0) | (counts % 1 != 0)).any():
        raise InputError(
            f"{table.place(rows[bad.argmax()])}: column {table.label(column)} must hold counts, which are whole "
            "numbers; pass `counts=none` if this is no histogram"
        )
    if len(counts) > 8 and (np.diff(counts) >= 0).all() and np.ptp(counts):
        raise InputError(
            f"the counts in column {table.label(column)} only rise; give each bin's own, not a running total"
        )
    check_size(counts.sum(), 1)
    return np.repeat(centres, counts.astype(int))


def traces_in_columns(table: Table, layout: Layout, name: str) -> Measurements:
    """`name` is the state's label if the table has none."""
    table = with_one_clock(table, layout)
    found = Measurements()
    roles = find_roles(table, layout)
    keep = data_rows(table, roles, found.warnings)
    groups = grouped(table, roles, keep, found.warnings)
    notes = set()
    scaled = set()
    clocks = {column: _seconds(table, column, found) for column in {roles.time, *roles.times} if column is not None}
    by_row: dict[str, Floats] = {}
    if roles.temperature is not None:
        by_row["temperatures"] = columns.celsius(table, roles.temperature, found.warnings)
    pulses = [k for k in roles.others if table.numeric[k] and {"pulse", "pulses"} & {*table.heading(k).words}]
    if pulses and layout.kind == "read-noise":
        by_row["controls"] = table.values[:, pulses[0]]
    if layout.kind == "iv-sweep":
        by_row["controls"] = voltages.swept_voltage(table, roles, groups, found.taken)
    for column, own in _trace_names(table, roles).items():
        values, heading = columns.numbers(table, column)
        if roles.counts is not None:
            values = _bin_centres(table, roles, values, heading.words)
        converted = _converted(table, roles, layout, groups, values, heading, found)
        notes.add(converted.note)
        scaled.add(converted.in_siemens)
        found.warnings += filter(None, [converted.warning])
        # Each of several traces may have its own times to its left, and may end before the others.
        clock = max((each for each in roles.times if each < column and own), default=roles.time)
        last = np.flatnonzero(keep & ~np.isnan(values))[-1:].sum() if own else len(keep)
        for state, cell, rows in groups:
            good = rows[np.isfinite(converted.values[rows])]
            found.dropped += int((rows <= last).sum()) - len(good)
            if state or (name and "cell" in heading.words):
                trace = Trace(state or name, f"{name} {cell} {own}", converted.values[good])
            else:
                trace = Trace(f"{name} {own}".strip() or "all", cell, converted.values[good])
            beside: dict[str, Any] = {field: each[good] for field, each in by_row.items()}
            trace = replace(trace, **beside) if beside else trace
            if roles.counts is not None:
                repeated = _by_their_counts(trace.values, table, good, roles.counts)
                found.traces.append(replace(trace, values=repeated, ordered=False))
            elif clock is not None:
                found.traces += in_order(replace(trace, times=clocks[clock][good]), bool(state), layout, found)
            else:
                found.traces += in_runs(trace, table.starts_among(good), bool(state), found) or [trace]
        if roles.counts is None and layout.kind not in ("iv-sweep", "pulse-ramp"):
            ask_about_unused(table, roles, layout, converted.values, groups)
    if len(scaled) > 1:
        raise InputError(f"only some of the columns {table.listed(roles.values)} have a unit; pass `unit` or `value`")
    found.in_siemens = scaled.pop()
    found.taken.insert(0, f"readings from column {table.listed(roles.values)} ({', '.join(sorted(notes))})")
    for role in ("state", "cell", "counts", "temperature"):
        if getattr(roles, role) is not None:
            more = roles.address if role == "cell" else ()
            found.taken.append(f"{role} from column {table.listed([getattr(roles, role), *more])}")
    if unused := varying_unused(table, roles):
        found.taken.append(f"not used: column {table.listed(unused)}")
    return found


def _trace_names(table: Table, roles: Roles) -> dict[int, str]:
    if len(roles.values) == 1 + roles.edges:
        return {roles.values[0]: ""}
    names = {column: table.names.get(column, "") for column in roles.values}
    uses = Counter(name.casefold() for name in names.values())
    return {k: name if name and uses[name.casefold()] == 1 else f"column {k + 1}" for k, name in names.items()}


def _seconds(table: Table, column: int, found: Measurements) -> Floats:
    times, how = columns.seconds(table, column)
    found.taken.append(f"time from column {table.label(column)} ({how})")
    if how == columns.ASSUMED_SECONDS:
        found.warnings.append("The times have no unit, and are taken to be seconds.")
    return times


def _converted(
    table: Table,
    roles: Roles,
    layout: Layout,
    groups: list[Group],
    values: Floats,
    heading: Heading,
    found: Measurements,
) -> Converted:
    is_current = quantity_of(heading, layout.unit) == "current"
    if layout.kind == "iv-sweep":
        return Converted(
            voltages.amperes(values, heading, layout), True, f"current in {layout.unit or heading.unit_text or 'A'}"
        )
    voltages.refuse_sweeps(
        table, roles, groups, voltages.amperes(values, heading, layout) if is_current else None, layout.kind
    )
    if is_current and layout.read_voltage is None:
        return to_conductance(values, heading, layout, voltages.read_voltage(table, roles, groups, found.taken))
    found.taken += [f"read voltage {layout.read_voltage:g} V"] if is_current else []
    return to_conductance(values, heading, layout)
