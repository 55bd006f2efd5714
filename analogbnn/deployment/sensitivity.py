"""Each layer's typical reads, and its price for an error, from one backward pass over calibration inputs.

To first order, an error of variance v at a layer's output adds g^2 v to the distance, where g is the gradient there of
a random probe on the network's outputs.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn

from analogbnn.deployment.deployment_plan import TiedLayers
from analogbnn.deployment.software_read import SoftwareRead
from analogbnn.nn.batches import (
    Inputs,
    beside,
    call,
    count,
    in_order_of_length,
    split,
    tokens_an_example,
    values_an_example,
    without_padding,
)
from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.examples import Data, Examples
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from analogbnn.nn.operations.operation import Dense
from analogbnn.nn.outputs import output_of
from analogbnn.nn.randomness import sampling
from analogbnn.progress import Progress
from analogbnn.tasks.language_modelling import LanguageModelling, tokens_of
from analogbnn.tasks.monte_carlo import draw, is_stochastic
from analogbnn.tasks.output_scales import scales_of
from analogbnn.tasks.task import Task, random_signs
from crossbar.mapping.problem import Reads
from crossbar.streams import derive
from devices.errors import InputError

HELD_OUT_ONE_IN, _FEWEST_BATCHES = 4, 8
_BATCH, _VALUES_A_BATCH = 64, 1 << 18
_TOKENS_A_BATCH, _OF_A_LANGUAGE_MODEL = 512, 256  # which gives a vocabulary of logits for each
# Of the reads that are kept. The first bounds the memory of them all.
_VALUES_IN_ALL, _VALUES_A_LAYER, _FEWEST_READS, _MOST_READS = 80_000_000, 4_000_000, 512, 32_768
_SEEN_FOR_EACH_KEPT, _EXAMPLES_FOR_SCALES, _COLUMNS_FOR_COHERENCE = 3, 64, 32
_OF_A_SHIFT = 1 / math.sqrt(math.pi)  # the energy distance of a small shift, over its square in variances
_MOST_WEIGHT, _LEAST_WEIGHT, _LEAST_PRICE = 20.0, 0.2, 1e-3


@dataclass(frozen=True)
class Sensitivity:
    """Of all a layer's groups, side by side. The fields are those of a mapping's `Problem`."""

    fit: Reads
    held_out: Reads
    price: torch.Tensor
    reads_an_example: float
    coherence: float


def sensitivities(
    software: nn.Module, layers: list[TiedLayers], typical: Data, task: Task | None, seed: int, progress: Progress
) -> dict[TiedLayers, Sensitivity]:
    """Layers that the inputs never reach are left out. Where no gradient passes, an output's price is 1 / its
    variance."""
    watched = copied(software, share_weights=True)
    twins = dict(zip(find(software, Layer), find(watched, Layer), strict=True))
    watchers = {tied: _Watcher(tied.first) for tied in layers}
    for tied, watcher in watchers.items():
        for layer in tied.layers:
            twins[layer].map = watcher

    def run(batches: list[Inputs], read: Callable[[Inputs], object]) -> None:
        for watcher in watchers.values():
            watcher.forget()
        for number, batch in enumerate(batches):
            for watcher in watchers.values():
                watcher.batch = batch
                watcher.is_held_out = number % HELD_OUT_ONE_IN == 1
            with sampling(watched, derive(seed, "sensitivity", number)):
                read(beside(watched, batch, copy=True))
            progress("Finding each layer's sensitivity", number + 1, len(batches))

    forward = partial(task.predict if task else call, watched)
    tokens = _OF_A_LANGUAGE_MODEL if isinstance(task, LanguageModelling) else _TOKENS_A_BATCH
    first = next(_batches(typical, tokens))
    run([first], forward)
    examples = _share_out_memory([*watchers.values()], count(first), len(typical))
    batches = [*_batches(typical.sample(examples, derive(seed, "sensitivity")), tokens, in_order_of_length)]
    try:
        run(batches, partial(_backward, watched, task, output_weights(software, task, typical)))
    except (RuntimeError, InputError):  # the model has a step without gradients, or no tensor as its output
        run(batches, forward)
    found = {}
    for tied, watcher in watchers.items():
        if not all(reads.isfinite().all() for reads, *_ in watcher.kept):
            raise InputError(f"layer {tied.first.label!r}: the calibration inputs give it NaN or infinite values")
        if watcher.kept:
            found[tied] = watcher.sensitivity(sum(map(count, batches)))
        watcher.forget()
    return found


def output_weights(network: nn.Module, task: Task | None, typical: Data) -> torch.Tensor:
    """For each output that is compared, the distance that a squared error of 1 gives."""
    if isinstance(task, LanguageModelling):
        return torch.ones(())
    some = next(typical.sample(_EXAMPLES_FOR_SCALES, 0).parts())
    first = draw(network, some.inputs, 1, task, 0)
    varies = is_stochastic(network, task, some)
    second = draw(network, some.inputs, 1, task, 1) if varies else first
    scales = scales_of([[first, second]], network, task, varies)
    of_noise = _OF_A_SHIFT / (2 * np.maximum(scales.noise, 1e-30) ** 2)  # two samples show half of a variance
    return torch.from_numpy(np.where(scales.varies, of_noise, 1 / scales.spread**2))


def _backward(network: nn.Module, task: Task | None, weights: torch.Tensor, batch: Inputs) -> None:
    """A language model's probe is its Fisher information, which gives the KL for each token."""
    with torch.enable_grad():
        if isinstance(task, LanguageModelling):
            probe = task.fisher_probe(network, Examples(batch)) / math.sqrt(2 * tokens_of(batch).shape[1])
        else:
            outputs = task.draw(network, batch)["outputs"] if task else output_of(network, batch)
            weights = weights if weights.shape == outputs.shape[1:] else weights.median()
            signs = random_signs(outputs.detach().double()) * (weights / outputs.shape[1]).sqrt().to(outputs.device)
            probe = (outputs * signs).sum()
        probe.backward()


def _batches(
    typical: Data, tokens: int, ordered: Callable[[Inputs], Inputs] = lambda inputs: inputs
) -> Iterator[Inputs]:
    for part in typical.parts():
        by_size = tokens // tokens_an_example(part.inputs), _VALUES_A_BATCH // max(1, values_an_example(part.inputs))
        yield from split(ordered(part.inputs), max(1, min(_BATCH, len(typical) // _FEWEST_BATCHES, *by_size)))


def _share_out_memory(watchers: list["_Watcher"], examples_seen: int, available: int) -> int:
    """Set the share of its reads that each keeps, and give the number of examples that are enough for all."""
    each = _VALUES_IN_ALL // sum(watcher.width for watcher in watchers)
    wanted = {one: max(_FEWEST_READS, min(each, _VALUES_A_LAYER // one.width, _MOST_READS)) for one in watchers}
    rates = {watcher: (watcher.reads or 1) / examples_seen for watcher in watchers}
    examples = min(available, math.ceil(max(_SEEN_FOR_EACH_KEPT * wanted[one] / rates[one] for one in watchers)))
    for watcher in watchers:
        watcher.share_kept = min(1.0, wanted[watcher] / (rates[watcher] * examples))
        watcher.most_kept = 2 * wanted[watcher]
    return examples


class _Watcher(SoftwareRead):
    """Keeps some of its reads, each with its gradient's squared size, and sums the squared gradient at each output."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        self.is_dense = isinstance(layer.operation, Dense)
        self.width = 1 if self.looks_up else self.mean.shape[:2].numel()
        self.share_kept, self.most_kept = 0.0, 0
        self.batch: Inputs = None
        self.is_held_out = False
        self.forget()

    def forget(self) -> None:
        self.kept: list[tuple[torch.Tensor, torch.Tensor, bool]] = []
        self.reads = self.reads_kept = 0
        self.squares = torch.zeros(len(self.mean) * self.mean.shape[2], dtype=torch.float64)
        self.coherent = self.incoherent = 0.0

    def read(self, vectors: torch.Tensor) -> torch.Tensor:
        y = super().read(vectors)
        x = vectors.detach()
        places = torch.arange(x.shape[:-1].numel(), device=x.device)
        if self.is_dense:
            places = without_padding(places.double().view(*x.shape[:-1], 1), self.batch).flatten().long()
        self.reads += len(places)
        is_real = torch.zeros(*x.shape[:-1], 1, dtype=torch.bool, device=x.device)
        is_real.view(-1)[places] = True
        places = places[(torch.rand(len(places)) < self.share_kept).to(x.device)][: self.most_kept - self.reads_kept]
        weight = torch.zeros(len(places), dtype=torch.float64)
        if len(places):
            chosen = x.flatten(0, -2)[places].cpu()
            self.kept.append((chosen if self.looks_up else chosen.to(self.mean.dtype), weight, self.is_held_out))
            self.reads_kept += len(places)
        if not torch.is_grad_enabled():
            return y
        y = y if y.requires_grad else y.requires_grad_()
        by_example = x.ndim > 2 and len(x) == count(self.batch)
        some = _centred(x[..., :_COLUMNS_FOR_COHERENCE].double(), is_real).flatten(1, -2) if by_example else None
        y.register_hook(partial(self._take_gradient, places, is_real, weight, some))
        return y.clone()  # the model may go on in place

    def _take_gradient(
        self,
        places: torch.Tensor,
        is_real: torch.Tensor,
        weight: torch.Tensor,
        x: torch.Tensor | None,
        gradient: torch.Tensor,
    ) -> None:
        gradient = gradient if is_real.all() else gradient * is_real
        squares = gradient.flatten(0, -2).square()
        self.squares += squares.sum(0).cpu()
        weight.copy_(squares[places].sum(1))
        if x is not None:
            g = gradient[..., :_COLUMNS_FOR_COHERENCE].flatten(1, -2).double()
            self.coherent += float((x.mT @ g).square().sum())
            self.incoherent += float((x.square().sum(2) * g.square().sum(2)).sum())

    def sensitivity(self, examples: int) -> Sensitivity:
        x, weight = (torch.cat([each[k] for each in self.kept]) for k in (0, 1))  # type: ignore[misc]
        is_held_out = torch.cat([torch.full((len(reads),), held_out) for reads, _, held_out in self.kept])
        price = self.squares / examples
        if not (price.isfinite().all() and price.any()):
            variance = self.moments(x[:_FEWEST_READS].to(self.mean.device)).mean.double().square().mean().cpu()
            price = torch.full_like(price, 1 / (len(price) * float(variance) or 1.0))
            weight = torch.ones_like(weight)
        price = (price + _LEAST_PRICE * price.mean()).to(self.mean.dtype)
        weight = _steadied(weight, x).to(self.mean.dtype)
        order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
        fit, held_out = (Reads(x[own], weight[own]) for own in (order[~is_held_out[order]], order[is_held_out[order]]))
        if not (len(fit) and len(held_out)):
            fit = held_out = fit + held_out
        coherence = max(1.0, self.coherent / self.incoherent) if 0 < self.incoherent < math.inf else 1.0
        return Sensitivity(fit, held_out, price, self.reads / examples, coherence)


def _centred(x: torch.Tensor, is_real: torch.Tensor) -> torch.Tensor:
    """With 0 for padding. The mean input's part of a fixed error is a shift, which is taken out."""
    return (x - x[is_real[..., 0]].mean(0)) * is_real


def _steadied(weight: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """One probe gives each read's weight roughly, and only for small errors. So none is very large, and every read's
    error counts somewhat, as a share of its own size."""
    power = x.square().sum(1, dtype=torch.float64)
    least = _LEAST_WEIGHT * ((power.median() + 1e-300) / (power + 1e-300)).clamp_max(1)
    steadied = (weight / weight.mean().clamp_min(1e-300)).clamp_max(_MOST_WEIGHT).maximum(least)
    return steadied / steadied.mean()
