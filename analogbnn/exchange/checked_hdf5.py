"""HDF5 in which every byte is under a checksum, and which can still be edited with any HDF5 tool.

In format 1.10 the metadata has checksums, and Fletcher-32 covers chunked data. Variable-length strings have none,
and damage to their heap can make the library loop for ever, so texts here have a fixed length.
"""

import mmap
import re
import struct
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from devices.errors import InputError

_HEAP = re.compile(rb"GCOL\x01")
_HEADER = 16  # bytes, of a heap and of each object in it


def write_dataset(group: Any, name: str, values: np.ndarray) -> Any:
    if values.ndim and values.size:  # Fletcher-32 passes a chunk that has been zeroed, and deflate does not
        return group.create_dataset(name, data=values, fletcher32=True, compression="gzip", compression_opts=4)
    compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    compact.set_layout(h5py.h5d.COMPACT)  # within the metadata
    kind = h5py.h5t.py_create(values.dtype, logical=True)
    space = h5py.h5s.create_simple(values.shape)
    dataset = h5py.Dataset(h5py.h5d.create(group.id, None, kind, space, compact))
    dataset[...], group[name] = values, dataset
    return dataset


def fixed(text: str) -> np.ndarray:
    return np.array(text.encode(), h5py.string_dtype("utf-8", max(1, len(text.encode()))))


def text_of(value: Any) -> str:
    """Of an attribute's or a dataset's value, of either kind of string."""
    value = np.ravel(value)[0]
    return value.decode() if isinstance(value, bytes) else str(value)


def check_heaps(path: Path) -> None:
    """Walk the heaps of variable-length strings, which older files have, as the library will (HDF5 format, III.E)."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for start in [heap.start() for heap in _HEAP.finditer(content) if heap.start() + _HEADER <= len(content)]:
            place, end = start + _HEADER, start + struct.unpack_from("<Q", content, start + 8)[0]
            if content[start + 5 : start + 8] != bytes(3) and end > len(content):
                continue  # those five bytes were data
            while place + _HEADER <= min(end, len(content)):
                index, size = struct.unpack_from("<H6xQ", content, place)
                step = _HEADER + size + -size % 8 if index else size  # object 0 is the free space
                if step < _HEADER or place + step > end:
                    raise InputError("it is damaged: its heap of texts is inconsistent")
                place += step
