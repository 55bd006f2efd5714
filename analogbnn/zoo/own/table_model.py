"""A small network on the user's own table."""

import math
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from analogbnn.nn.examples import Examples
from analogbnn.tasks.classification import Classification
from analogbnn.tasks.regression import SharedNoise
from analogbnn.tasks.task import Task
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem, Splits
from analogbnn.zoo.datasets.preparation import (
    SHUFFLED_COLUMNS,
    column_of,
    numbers_in,
    only_rows,
    read_table,
    standardised,
    words_in,
)
from analogbnn.zoo.model import Model, perceptron
from analogbnn.zoo.model_options import Options
from devices.errors import InputError
from devices.reading.table import Layout, Table, check_cells

MOST_CATEGORIES, _MOST_NUMBERED_CLASSES, _FEWEST_ROWS = 100, 10, 30
_STEPS, _BATCH, _MOST_NAMED = 2500, 128, 12


@dataclass(frozen=True)
class OwnTable:
    """`classes` is empty for regression. `features` are the labels of the columns that were used."""

    data: Splits
    target: str
    classes: list[str]
    features: list[str]


def load_table(path: Path, target: str, task: str | None, layout: Layout) -> OwnTable:
    """A fixed shuffle gives a fifth of the rows to testing and a tenth to validation."""
    table = read_table(path, layout)
    _refuse_ragged(table, path)
    table = _without_total(table, path)
    column = column_of(table, target, path)
    targets, classes = _targets(table, column, task, path)
    if (gaps := np.isnan(targets)).any():
        first = table.place(int(gaps.argmax()))
        warnings.warn(f"{path}: left out {gaps.sum()} rows with no target, from {first}", stacklevel=2)
        table = only_rows(table, ~gaps)
        targets = targets[~gaps]
    rows = np.random.RandomState(0).permutation(len(targets))
    if len(rows) < _FEWEST_ROWS or len(np.unique(targets[rows])) < 2:
        raise InputError(f"{path}: it needs {_FEWEST_ROWS} rows whose target varies, and has {len(rows)}")
    tested, held_out = len(rows) // 5, len(rows) // 5 + len(rows) // 10
    features: dict[str, np.ndarray] = {}
    for k in range(table.values.shape[1]):
        if k != column and (values := _feature(table, k, rows[held_out:], path)) is not None:
            features[table.label(k)] = values[rows]
            check_cells(sum(each.size for each in features.values()))
    if not features:
        raise InputError(f"{path}: it has no column to learn from, beside the target")
    wanted = torch.tensor(targets[rows]).long() if classes else torch.tensor(targets[rows, None]).float()
    examples = Examples(torch.tensor(np.column_stack([*features.values()])), wanted)
    data = Splits(examples[held_out:], examples[tested:held_out], examples[:tested], shift=SHUFFLED_COLUMNS)
    return OwnTable(standardised(data), table.names.get(column, f"column {column + 1}"), classes, [*features])


def _refuse_ragged(table: Table, path: Path) -> None:
    beyond = (~np.isnan(table.values) | table.words)[:, max(table.names, default=table.values.shape[1]) + 1 :].any(1)
    if beyond.any():
        raise InputError(
            f"{path}: {table.place(beyond.argmax())} has more cells than the header has names; "
            "name every column, and put quotes around a text that holds the separator"
        )


def _without_total(table: Table, path: Path) -> Table:
    last = len(table.values) - 1
    labels = [table.text(last, int(k)) for k in np.flatnonzero(table.words[last])]
    if not any(re.fullmatch(r"((grand|sub) ?)?(totals?|sum|average|mean):?", label, re.IGNORECASE) for label in labels):
        return table
    warnings.warn(f"{path}: left out {table.place(last)}, which sums up the others", stacklevel=3)
    return only_rows(table, np.arange(last + 1) < last)


def _targets(table: Table, column: int, task: str | None, path: Path) -> tuple[np.ndarray, list[str]]:
    """Words are classes, and so are a few whole numbers."""
    if task == "regression" or (task is None and table.numeric[column]):
        values = numbers_in(table, column, path)
        distinct = np.unique(values[~np.isnan(values)])
        if task or len(distinct) > _MOST_NUMBERED_CLASSES or (distinct % 1).any():
            return values, []
    words = words_in(table, column)
    if len(classes := sorted({*words} - {""})) > min(MOST_CATEGORIES, max(2, len(words) // 3)):
        raise InputError(
            f"{path}: column {table.label(column)} holds {len(classes):,} texts, such as {classes[0][:40]!r}: "
            f"neither plain numbers nor a few classes, which are at most {MOST_CATEGORIES}"
        )
    numbers = {name: k for k, name in enumerate(classes)}
    return np.array([numbers.get(word, np.nan) for word in words], float), classes


def _feature(table: Table, column: int, training: np.ndarray, path: Path) -> np.ndarray | None:
    """Numbers, with the training rows' median in their gaps, or one column of 0 and 1 for each category."""

    def note(what: str) -> None:
        warnings.warn(f"{path}: column {table.label(column)} {what}", stacklevel=4)

    if table.numeric[column]:
        values = numbers_in(table, column, path)
        gaps = np.isnan(values)
        if gaps[training].all():
            note("is left out: no training row has a number there")
            return None
        if len(known := values[~gaps]) > 2 and (np.diff(known) == 1).all():
            note("is left out: it only counts the rows")
            return None
        if gaps.any():
            note(f"has {gaps.sum()} gaps, which are filled with its median")
        return np.where(gaps, np.nanmedian(values[training]), values)
    words = words_in(table, column)
    counts = Counter(words[training])
    if len(counts) > min(MOST_CATEGORIES, len(training) / 3):
        note(f"is left out: it holds {len(counts):,} different texts, such as {max(counts)[:40]!r}")
        return None
    return words[:, None] == np.array(sorted(counts), object) if words.any() else None


def make(name: str, options: Options) -> Model:
    if options.data is None or options.target is None:
        raise InputError("the model 'csv' needs `data`, a file, and `target`, a column")
    table = load_table(options.data, options.target, options.task, Layout(decimal=options.decimal, sheet=options.sheet))
    data = table.data
    widths = data.train.inputs.shape[1], 64, 64, len(table.classes) or 1
    if table.classes:
        chosen: Task = Classification()
        aim = f"classifies {table.target!r} into, from class 0, {_some(table.classes)}"
    else:
        chosen = SharedNoise.standardising(data.train.targets, table.target)
        aim = f"predicts {table.target!r}"
    epochs = max(5, math.ceil(_STEPS / math.ceil(len(data.train) / _BATCH)))
    return Model(
        name=name,
        description=f"A {'-'.join(map(str, widths))} network on {options.data.name}. It {aim}, from the standardised "
        f"columns {_some(table.features)}.",
        load=lambda _: Problem(chosen, data),
        build=lambda: perceptron(widths, nn.ReLU),
        training=Training(
            epochs=epochs, batch_size=_BATCH, learning_rate=5e-3, kl_weight=0.1, epochs_a_check=math.ceil(epochs / 10)
        ),
        initial_std=0.02,
        prior_std=0.3,
    )


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
