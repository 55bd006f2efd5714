"""Traces from a table with one in each row."""

import numpy as np

from devices.errors import InputError
from devices.reading.conversion import to_conductance
from devices.reading.measurements import Measurements, Trace, check_size
from devices.reading.names import read_heading
from devices.reading.table import Layout, Table
from devices.reading.unit_columns import row_units


def traces_in_rows(table: Table, layout: Layout, name: str) -> Measurements:
    if layout.value or layout.time or layout.counts:
        raise InputError("with one trace a row, `value`, `time` and `counts` have no meaning; see `interval`")
    if layout.kind == "iv-sweep":
        raise InputError("an I-V sweep needs a column of voltages and one of currents, and cannot be read by `rows`")
    check_size(table.values.size, len(table.values))
    given = [(name or "").strip().lower() for name in (layout.state, layout.cell)]
    state, cell = (None if name in ("", "none") else table.find(name) for name in given)
    first = _first_reading(table, layout, [column for column in (state, cell) if column is not None])
    found = Measurements()
    scaled = set()
    notes = set()
    times = None
    units = row_units(table, first, None)
    for row, cells in enumerate(table.values[:, first:]):
        if not (filled := np.flatnonzero(~np.isnan(cells))).size:
            continue
        label = table.text(row, 0) if first and table.words[row, 0] else ""
        heading = read_heading(label)
        if heading.role == "time":
            times = cells * (heading.unit.factor if heading.unit else 1)
            found.taken.append(f"time from {table.place(row)}")
            continue
        if table.codes is not None and (table.codes[row, first + filled] >= 0).any():
            raise InputError(f"{table.place(row)}: its readings carry units; remove them and pass `unit`")
        heading = heading if heading.unit else table.heading(first)
        if units:
            cells = cells * units.factors[row]
            heading = heading.in_si(units.quantity)
        converted = to_conductance(cells[: filled[-1] + 1], heading, layout)
        good = np.flatnonzero(np.isfinite(converted.values))
        found.dropped += len(converted.values) - len(good)
        found.warnings += filter(None, [converted.warning])
        scaled.add(converted.in_siemens)
        notes.add(converted.note)
        own = f"{name} {label or f'row {len(found.traces) + 1}'}".strip()
        unnamed = name or "all" if given[0] == "none" else own
        labels = unnamed if state is None else table.text(row, state), own if cell is None else table.text(row, cell)
        found.traces.append(Trace(*labels, converted.values[good], None if times is None else times[good]))
    if len(scaled) != 1:
        raise InputError("only some rows have a unit; pass `unit`" if scaled else "no readings are left in its rows")
    found.in_siemens = scaled.pop()
    found.taken.insert(0, f"a trace from each row, from column {first + 1} on ({', '.join(sorted(notes))})")
    return found


def _first_reading(table: Table, layout: Layout, labelled: list[int]) -> int:
    if layout.skip_columns is not None:
        if max(labelled, default=-1) >= layout.skip_columns:
            raise InputError("the state and the cell must be among the columns that `skip_columns` leaves out")
        return layout.skip_columns
    first = max([int(table.numeric.argmax()), *(column + 1 for column in labelled)])
    start = table.values[:, first : first + 50]
    whole = np.count_nonzero(start % 1 > 0, axis=0) == 0
    level = np.nanmedian(start[:, start.shape[1] // 2 :], axis=1, keepdims=True)
    apart = np.nanmedian(np.abs(start - level), axis=0)
    far = apart > np.maximum(20 * np.nanmedian(apart), 0.5 * np.nanmedian(np.abs(level)))
    unlike = (whole & (whole.mean() < 0.25)) | far
    if unlike[:1].any() and not unlike.all():
        labels = first + int(unlike.argmin())
        raise InputError(
            f"each row starts with numbers that look like labels or settings; pass `skip_columns={labels}`, "
            f"or `skip_columns={first}` if they are readings"
        )
    return first
