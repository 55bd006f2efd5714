"""How much of a weight matrix each rank keeps."""

import itertools
from collections.abc import Mapping, Sequence
from os import PathLike

import numpy as np
from torch import nn

from analogbnn.display.charts import png
from analogbnn.display.content import Chart, Series
from analogbnn.nn.conversion.convert import as_layers
from analogbnn.nn.conversion.factorisation import energies
from analogbnn.nn.conversion.selection import Choices, chosen_layers
from devices.errors import InputError
from devices.files import as_path, write_whole

_MOST_CURVES = 12


def spectrum(
    model: nn.Module, plot: str | PathLike[str] | None = None, *, layers: Choices = None
) -> dict[str, np.ndarray]:
    """For each layer, the share of its energy (its squared singular values) that rank 1, 2, ... keeps.

    `plot` is the path of a PNG file for the curves of the first 12 layers.
    """
    found = {layer.label: energies(layer).tolist() for layer in chosen_layers(as_layers(model, layers), layers)}
    if not found:
        raise InputError("the model has no layer that can be factorised")
    if plot is not None:
        write_whole({as_path(plot): png(spectrum_chart(found, {}))})
    return {label: kept_shares(each) for label, each in found.items()}


def kept_shares(squares: Sequence[float]) -> np.ndarray:
    kept = np.cumsum(squares)
    return kept / kept[-1] if kept[-1] else np.ones_like(kept)


def spectrum_chart(squares: Mapping[str, Sequence[float]], ranks: Mapping[str, int]) -> Chart:
    series = []
    for colour, (label, each) in enumerate(itertools.islice(squares.items(), _MOST_CURVES)):
        kept = kept_shares(each)
        series.append(Series(label, np.arange(1, len(kept) + 1), kept, "dashed" if colour > 6 else "line", colour))
        if label in ranks:
            series.append(Series("", [ranks[label]], [kept[ranks[label] - 1]], "points", colour))
    return Chart("Spectrum", "rank", "share of the energy kept", series, log_x=True, y_limits=(0, 1.02))
