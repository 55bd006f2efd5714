"""A small network on the user's own table."""

import math

from torch import nn

from analogbnn.tasks.classification import Classification
from analogbnn.tasks.regression import SharedNoise
from analogbnn.tasks.task import Task
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem
from analogbnn.zoo.model import Model, perceptron
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.own.table_data import load_table
from devices.errors import InputError
from devices.reading.table import Layout

_STEPS, _BATCH, _MOST_NAMED = 2500, 128, 12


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
