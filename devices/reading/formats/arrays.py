"""Files of named arrays: HDF5 and NumPy. Arrays of one length in one group are the columns of a table."""

import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from devices.errors import InputError
from devices.reading.names import read_heading
from devices.reading.table import NO_TEXT, Layout, Table, check_bytes, check_cells


class Named(NamedTuple):
    path: str
    values: np.ndarray
    unit: str = ""
    interval: float | None = None


def read_hdf5(path: Path, layout: Layout) -> list[Table]:
    with h5py.File(path, "r") as file:
        simulated = str(file.attrs.get("origin")) == "simulated"
    return [replace(table, simulated=simulated) for table in as_tables(_datasets(path))]


def read_numpy(path: Path, layout: Layout) -> list[Table]:
    try:
        if not zipfile.is_zipfile(path):
            values = np.load(path, mmap_mode="r", allow_pickle=False)
            check_cells(values.size)
            return as_tables([Named("", values)])
        with np.load(path, allow_pickle=False) as archive:
            check_bytes(sum(member.file_size for member in archive.zip.infolist()))
            return as_tables(Named(name, archive[name]) for name in archive.files)
    except ValueError as error:
        if "pickle" in str(error) or "Python objects" in str(error):
            raise InputError("it holds pickled Python objects, which are never loaded; save plain arrays") from None
        raise


def checked_datasets(file: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    file.visititems(found.__setitem__)
    datasets = {name: item for name, item in found.items() if isinstance(item, h5py.Dataset) and item.shape}
    check_cells(sum(item.size for item in datasets.values()))
    check_bytes(sum(item.nbytes for item in datasets.values()))
    if outside := [name for name, item in datasets.items() if item.external or item.is_virtual]:
        raise InputError(f"the dataset {outside[0]!r} is kept in other files; save it within this one")
    return datasets


def _datasets(path: Path) -> list[Named]:
    with h5py.File(path, "r") as file:
        return [
            Named(
                name,
                item.asstr(errors="replace")[()].astype(str) if h5py.check_string_dtype(item.dtype) else item[()],
                _unit(item),
            )
            for name, item in checked_datasets(file).items()
        ]


def _unit(dataset: Any) -> str:
    """Its own, or else its group's or the file's, which is taken to be that of the readings and not of the times."""
    is_time = read_heading(posixpath.basename(dataset.name)).role == "time"
    holders = [dataset] if is_time else [dataset, dataset.parent, dataset.file]
    unit = next((each.attrs[key] for each in holders for key in each.attrs if key.lower() in ("unit", "units")), "")
    unit = next(iter(np.ravel(unit)), "")
    return unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit)


def _columns(arrays: Iterable[Named]) -> Iterator[Named]:
    """Each array as (rows, columns), and each field of a structured array by itself."""
    for named in arrays:
        values = named.values.squeeze()
        if values.dtype.names:
            yield from _columns(Named(posixpath.join(named.path, name), values[name]) for name in values.dtype.names)
        elif values.dtype.kind in "mM" and values.ndim == 1:
            since = values - values.min() if values.dtype.kind == "M" else values
            name = posixpath.basename(named.path)
            path = named.path if read_heading(name).role == "time" else f"{named.path} time"
            yield Named(path, (since / np.timedelta64(1, "s"))[:, None], "seconds")
        elif values.ndim > 2:
            raise InputError(f"the array {named.path!r} has {values.ndim} axes; save it as (reads, traces)")
        elif values.ndim and values.size and values.dtype.kind in "iufSU":
            yield named._replace(values=values.reshape(len(values), -1))


def _aligned(arrays: list[Named]) -> Iterator[Named]:
    """Lines up what belongs to a vector: a matrix of (cells, reads) with its times, and a histogram's edges."""
    vectors = {len(named.values) for named in arrays if named.values.shape[1] == 1}
    for named in arrays:
        rows, columns = named.values.shape
        if columns > rows and columns in vectors:
            yield named._replace(values=named.values.T)
        elif columns == 1 and rows - 1 in vectors and re.search("edge|bin", named.path.lower()):
            yield named._replace(values=(named.values[1:] + named.values[:-1]) / 2)
        else:
            yield named


def as_tables(arrays: Iterable[Named]) -> list[Table]:
    groups: dict[tuple[str, int], list[Named]] = defaultdict(list)
    for named in _aligned(list(_columns(arrays))):
        groups[posixpath.dirname(named.path), len(named.values)].append(named)
    check_cells(sum(named.values.size for group in groups.values() for named in group))
    return [_table(group[0].path if len(group) == 1 else parent, group) for (parent, _), group in groups.items()]


def _table(part: str, group: list[Named]) -> Table:
    size = len(group[0].values), sum(named.values.shape[1] for named in group)
    has_text = any(named.values.dtype.kind in "SU" for named in group)
    table = Table(part, np.full(size, np.nan), codes=np.full(size, NO_TEXT, np.intc) if has_text else None)
    start = 0
    for path, values, unit, _ in group:
        stop = start + values.shape[1]
        name = posixpath.basename(path)
        for column in range(start, stop) if name else ():
            table.names[column] = name if stop == start + 1 else f"{name} {column - start + 1}"
            table.units[column] = unit
        if table.codes is not None and values.dtype.kind in "SU":
            texts, codes = np.unique(values, return_inverse=True)
            table.codes[:, start:stop] = len(table.texts) + codes
            table.texts.extend(
                text.decode(errors="replace") if isinstance(text, bytes) else text for text in texts.tolist()
            )
        else:
            table.values[:, start:stop] = values
        start = stop
    return replace(table, interval=next((named.interval for named in group if named.interval), None))
