"""LabVIEW's files: TDMS, and .lvm, whose header states the separator, decimal mark, units and time step."""

import itertools
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from devices.errors import InputError
from devices.reading.cell_rows import HEAD_ROWS, table_from_rows
from devices.reading.columns import is_word, read_cell
from devices.reading.formats.arrays import Named, as_tables
from devices.reading.formats.text import lines_of, open_text, split
from devices.reading.table import Layout, Table, check_cells


def read_labview(path: Path, layout: Layout) -> list[Table]:
    with open_text(path) as file:
        head = list(itertools.islice(lines_of(file), HEAD_ROWS))
        separator = "," if any(line.startswith("Separator,Comma") for line in head) else "\t"
        file.seek(0)
        rows = split(lines_of(file), separator)
        settings = {}
        for _, row in rows:
            if row:
                settings[row[0]] = [str(cell) for cell in row]
            if "X_Value" in settings:
                break
        else:
            raise InputError("it has no row of names that starts with X_Value, so it is not a LabVIEW measurement file")
        decimal = "," if settings.get("Decimal_Separator", [])[1:2] == [","] else "."
        # Later segments repeat the header, whose rows start with a word.
        data = (
            (line, row) for line, row in rows if row and not (str(row[0])[:1] not in "0123456789" and is_word(row[0]))
        )
        if (table := table_from_rows(data, "", decimal)) is None:
            return []
    steps = [read_cell(cell, decimal)[0] for cell in settings.get("Delta_X", [])[1:]]
    step = next((step for step in steps if 0 < step < math.inf), None)
    units = {k: unit for k, unit in enumerate(settings.get("Y_Unit_Label", [])) if k and unit}
    return [replace(table, names=dict(enumerate(settings["X_Value"])), units=units, interval=step)]


def read_tdms(path: Path, layout: Layout) -> list[Table]:
    """The channels of a group are a table's columns."""
    from nptdms import TdmsFile

    with TdmsFile.open(path) as file:
        if file.file_status.incomplete_final_segment:
            raise InputError("it is cut short, in its last segment")
        channels = {
            f"{group.name}/{each.name.replace('/', ' ')}": each for group in file.groups() for each in group.channels()
        }
        check_cells(sum(map(len, channels.values())))
        arrays = []
        for name, channel in channels.items():
            values = np.asarray(channel[:])
            unit = str(channel.properties.get("unit_string", ""))
            step = float(channel.properties.get("wf_increment", 0))
            values = values.astype(str) if values.dtype == object else values
            arrays.append(Named(name, values, unit, step if 0 < step < math.inf else None))
    return as_tables(arrays)
