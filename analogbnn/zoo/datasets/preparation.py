"""Preparing a data set: reading a table's columns, splitting, standardising, and shifting its test inputs."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from analogbnn.nn.examples import Examples
from analogbnn.training.splits import Shift, Splits
from devices.errors import InputError, mistakes_in
from devices.reading.formats import read_tables
from devices.reading.table import Layout, Table


def read_table(path: Path, layout: Layout | None = None) -> Table:
    """Less its empty rows."""
    layout = layout or Layout()
    with mistakes_in(path):
        tables = read_tables(path, layout)
    chosen = [table for table in tables if (layout.sheet or table.part).casefold() == table.part.casefold()]
    if len(chosen) != 1:
        parts = f"choose one of {[table.part for table in tables]} with `sheet`"
        raise InputError(f"{path}: {parts if tables else 'it holds no table with numbers'}")
    return only_rows(chosen[0], (~np.isnan(chosen[0].values) | chosen[0].words).any(1))


def only_rows(table: Table, kept: np.ndarray) -> Table:
    codes, lines = (None if each is None else each[kept] for each in (table.codes, table.lines))
    return replace(table, values=table.values[kept], codes=codes, lines=lines)


def column_of(table: Table, name: str, path: Path) -> int:
    with mistakes_in(path):
        return table.find(name)


def numbers_in(table: Table, column: int, path: Path) -> np.ndarray:
    """NaN stands for a gap."""
    if (wrong := np.flatnonzero(table.words[:, column] | np.isinf(table.values[:, column]))).size:
        raise InputError(
            f"{path}: {table.place(wrong[0])}: {table.text(wrong[0], column)[:60]!r} in column {table.label(column)} "
            "is not a finite number; correct it, or leave the cell empty"
        )
    return table.values[:, column]


def words_in(table: Table, column: int) -> np.ndarray:
    """Each cell as text in lower case, with single spaces. A gap is empty."""
    return np.array([" ".join(table.text(row, column).casefold().split()) for row in range(len(table.values))], object)


def split_by_tenths(examples: Examples, tenth: torch.Tensor) -> Splits:
    """Test on the examples whose `tenth` is 0, validate on those where it is 1, and train on the rest."""
    return Splits(examples[tenth > 1], examples[tenth == 1], examples[tenth == 0])


def _shuffle_columns(inputs: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return inputs.gather(0, torch.rand(inputs.shape, generator=generator).argsort(0))


SHUFFLED_COLUMNS = Shift("test rows with each column shuffled by itself", _shuffle_columns)
TURNED = Shift(
    "test images turned by a quarter",
    lambda images, _: images.unflatten(1, (math.isqrt(images.shape[1]), -1)).rot90(1, (1, 2)).flatten(1),
)


def standardised(data: Splits) -> Splits:
    """With each column of the inputs at mean 0 and standard deviation 1 over the training set."""
    mean, std = data.train.inputs.mean(0), data.train.inputs.std(0)
    train, validation, test = (
        Examples(((part.inputs - mean) / torch.where(std > 0, std, 1)).float(), part.targets)
        for part in (data.train, data.validation, data.test)
    )
    return replace(data, train=train, validation=validation, test=test)
