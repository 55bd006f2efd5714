"""Excel workbooks, each sheet a table."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from devices.reading.cell_rows import table_from_rows
from devices.reading.columns import Cell
from devices.reading.table import Layout, Table, check_bytes

_NOT_DATA = ("calc", "settings")  # a Keithley 4200 adds these


def read_xlsx(path: Path, layout: Layout) -> list[Table]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as file, closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs state a wrong size, and rows would be cut
        return _tables({sheet.title: sheet.iter_rows(values_only=True) for sheet in book.worksheets}, layout)


def read_xls(path: Path, layout: Layout) -> list[Table]:
    import xlrd

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        return None if cell.ctype == xlrd.XL_CELL_ERROR else cell.value

    with xlrd.open_workbook(path, logfile=io.StringIO()) as book:
        return _tables({sheet.name: (map(value, row) for row in sheet.get_rows()) for sheet in book.sheets()}, layout)


def _tables(sheets: dict[str, Iterator[Iterable[Any]]], layout: Layout) -> list[Table]:
    tables = []
    for name, rows in sheets.items():
        if name.lower() not in _NOT_DATA or len(sheets) == 1 or layout.sheet:
            cells = enumerate(([_cell(value) for value in row] for row in rows), start=1)
            tables.append(table_from_rows(cells, name, layout.decimal))
    return [table for table in tables if table]


def _cell(value: Any) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return "" if value is None else str(value)
