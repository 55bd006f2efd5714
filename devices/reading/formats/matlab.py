"""MATLAB files of any version, with their structs, cells, tables, strings and times."""

import math
import posixpath
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import h5py
import numpy as np
import pandas as pd

from devices.reading.formats.arrays import Named, as_tables, checked_datasets
from devices.reading.table import Layout, Table, check_cells


def import_matio() -> ModuleType:
    """Importing mat-io sets pandas' `future.infer_string` for the whole process, so the user's value is put back.

    With that option, pandas 2.2 can hold no text without pyarrow. pandas 3.1 warns of each use of it.
    """
    option = "future.infer_string"
    with warnings.catch_warnings(action="ignore"), pd.option_context(option, pd.get_option(option)):
        import matio
    return matio


def read_matlab(path: Path, layout: Layout) -> list[Table]:
    matio = import_matio()
    if h5py.is_hdf5(path):  # version 7.3
        with h5py.File(path, "r") as file:
            checked_datasets(file)
    with warnings.catch_warnings(action="ignore"):  # of the classes that it leaves as they are
        check_cells(sum(math.prod(size) for size, _ in matio.whosmat(str(path)).values()))
        variables = matio.load_from_mat(str(path), add_table_attrs=True)
    return as_tables(each for name, value in variables.items() if name[:2] != "__" for each in _arrays(name, value))


def _arrays(path: str, value: Any) -> Iterator[Named]:
    """Function handles and other objects hold no readings, and are passed over."""
    if isinstance(value, pd.DataFrame):
        units = dict(zip(value.columns, map(_text, value.attrs.get("VariableUnits", ())), strict=False))
        table = value if isinstance(value.index, pd.RangeIndex) else value.reset_index()
        for name, column in table.items():
            for named in _arrays(posixpath.join(path, str(name)), column.to_numpy()):
                yield named._replace(unit=units.get(name, ""))
    elif type(value) is not np.ndarray:
        return
    elif value.dtype.names:
        for number, record in enumerate(value.ravel(), start=1):
            for name in value.dtype.names:
                yield from _arrays(posixpath.join(f"{path}{number}" if value.size > 1 else path, name), record[name])
    elif value.dtype.kind == "T" or (value.dtype == object and all(map(_is_text, value.flat))):
        yield Named(path, np.array([*map(_text, value.flat)], dtype=str))
    elif value.dtype == object:
        for number, item in enumerate(value.flat, start=1):
            yield from _arrays(f"{path}{number}" if value.size > 1 else path, item)
    else:
        yield Named(path, value)


def _is_text(item: Any) -> bool:
    return isinstance(item, str) or (isinstance(item, np.ndarray) and item.dtype.kind in "UT")


def _text(item: Any) -> str:
    return "".join(map(str, np.ravel(item)))
