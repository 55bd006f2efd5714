"""Where a device's shape shows through, worked out without sampling its noise."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from analogbnn.deployment.array_map import ArrayMap
from analogbnn.deployment.chip_layers import arrays_by_label
from analogbnn.deployment.deploy import deploy
from analogbnn.nn.batches import Inputs, beside, call
from analogbnn.nn.examples import Stream, in_batches
from analogbnn.nn.loaders import as_data
from analogbnn.nn.network import find
from analogbnn.nn.operations.operation import Lookup
from analogbnn.nn.randomness import sampling
from analogbnn.stats.divergences import MARGIN, TAIL_MARGIN
from crossbar import Array, Hardware
from crossbar.cells import Cells
from crossbar.streams import derive
from crossbar.torch_modes import with_ordinary_tensors
from devices import Device
from devices.shapes import characteristic

_INPUTS, _SUMS = 32, 128


@dataclass(frozen=True)
class Diagnosis:
    """Of a layer's outputs, each a sum of terms a = std x input, over a sample of its reads and outputs.

    `effective_fan_in` is the median of (sum a^2)^2 / sum a^4. `skew` (its magnitude) and `excess_kurtosis` are means,
    and None where they do not exist. `distance` is the mean energy distance from a Gaussian, and `tail_shift` how far a
    0.1% quantile of the pooled outputs lies from a Gaussian's. `at_risk` says which of the two passes its margin.
    """

    fan_in: int
    effective_fan_in: float | None
    skew: float | None
    excess_kurtosis: float | None
    distance: float
    tail_shift: float
    at_risk: str | None


@with_ordinary_tensors
def diagnose(network: nn.Module, inputs: Inputs, device: Device | None = None, seed: int = 0) -> dict[str, Diagnosis]:
    """Each layer's diagnosis: of a chip, or of a Bayesian network if it had a `device`'s shape."""
    data = as_data(network, inputs, name="inputs")
    if isinstance(data, Stream):
        data = data.sample(_INPUTS, seed)
    chip = network if device is None else deploy(network, device, Hardware.ideal())
    arrays = arrays_by_label(chip)
    rng = np.random.default_rng(derive(seed, "diagnosis"))
    reads: dict[nn.Module, list[torch.Tensor]] = defaultdict(list)

    def keep_some(array_map: ArrayMap, arguments: tuple) -> None:
        operation, x = arguments
        for array, vectors in (share for chunk in operation.vectors(x) for share in array_map.shares(chunk)):
            some = vectors[rng.permutation(len(vectors))[:_SUMS]]
            reads[array].append(
                nn.functional.one_hot(some[:, 0], operation.rows) if isinstance(operation, Lookup) else some
            )

    with sampling(chip, seed), ExitStack() as hooks:
        for array_map in find(chip, ArrayMap):
            hooks.enter_context(array_map.register_forward_pre_hook(keep_some))
        for part in data.parts():
            for batch in in_batches(part[torch.from_numpy(rng.permutation(len(part))[:_INPUTS])]):
                call(chip, beside(chip, batch.inputs))
    return {label: _of_array(array, torch.cat(reads[array]), rng) for label, array in arrays.items() if reads[array]}


def _of_array(array: Array, x: torch.Tensor, rng: np.random.Generator) -> Diagnosis:
    without_noise = Diagnosis(array.inputs, None, None, None, 0.0, 0.0, None)
    if all(cells.kept(Cells.are_silent) for cells in array.cells):
        return without_noise
    shape = array.spec.shape
    program = array.program
    x = program.encoding.rows(x.to(program.bias))
    # Every read and every output in turn, paired at random.
    chosen, columns = (rng.permutation(np.resize(rng.permutation(size), _SUMS)) for size in (len(x), program.size[1]))
    banks = zip(array.cells, array.spec.banks, strict=True)
    scales = torch.cat([cells.scales[:, :, columns] * bank.gain for cells, bank in banks])
    scales *= program.by_row(program.full_scale[:, columns])
    terms = (scales.double() * x[chosen].T).flatten(0, 1).T.cpu().numpy()
    terms = terms[(terms != 0).any(1)]
    if not len(terms):
        return without_noise
    terms /= np.linalg.norm(terms, axis=1, keepdims=True)
    functions = characteristic.of_sums(shape, terms)
    fourth = (terms**4).sum(1)
    distance = float(characteristic.distance_from_gaussian(functions).mean())
    shift = characteristic.tail_shift(functions.mean(0))
    skew, kurtosis = abs(shape.skew) * np.abs((terms**3).sum(1)).mean(), shape.excess_kurtosis * fourth.mean()
    past_margin = {"bulk": distance > MARGIN, "tails": abs(shift) > TAIL_MARGIN}
    return Diagnosis(
        fan_in=array.inputs,
        effective_fan_in=float(np.median(1 / fourth)),
        skew=float(skew) if np.isfinite(shape.skew) else None,
        excess_kurtosis=float(kurtosis) if np.isfinite(kurtosis) else None,
        distance=distance,
        tail_shift=shift,
        at_risk=" and ".join(name for name, past in past_margin.items() if past) or None,
    )
