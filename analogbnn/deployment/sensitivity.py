"""Each layer's typical reads, and its sensitivity, from one backward pass over calibration inputs.

To first order, an error of variance v at a layer's output adds g^2 v to the distance, where g is the gradient there of
a random probe on the network's outputs. Where no gradient passes, the layer's output is perturbed instead.

Its random numbers are the same for every seed, so that one program serves every chip.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import nn

from analogbnn.deployment.deployment_plan import DeploymentPlan, TiedLayers
from analogbnn.deployment.software_read import SoftwareRead, with_maps
from analogbnn.nn.batches import Inputs, beside, call, count, without_padding
from analogbnn.nn.examples import Data, Examples, in_batches
from analogbnn.nn.layer import Layer
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.network import find
from analogbnn.nn.operations.operation import Dense
from analogbnn.nn.outputs import output_of
from analogbnn.nn.randomness import sampling
from analogbnn.progress import Progress
from analogbnn.tasks.language_modelling import LanguageModelling, tokens_of
from analogbnn.tasks.monte_carlo import draw, is_stochastic
from analogbnn.tasks.output_scales import scales_of
from analogbnn.tasks.task import Task, random_signs
from crossbar.mapping.commissioning import one_row_each
from crossbar.mapping.problem import MappingProblem, Reads
from crossbar.streams import derive
from devices.errors import InputError

_HELD_OUT_ONE_IN, _FEWEST_BATCHES = 4, 8
_TOKENS_A_BATCH, _OF_A_LANGUAGE_MODEL = 512, 256  # which gives a vocabulary of logits for each
# Of the reads that are kept. The first bounds the memory of them all.
_VALUES_IN_ALL, _VALUES_A_LAYER, _FEWEST_READS, _MOST_READS = 80_000_000, 4_000_000, 512, 32_768
_SEEN_FOR_EACH_KEPT, _EXAMPLES_FOR_SCALES, _COLUMNS_FOR_COHERENCE = 3, 64, 32
_EXTREMES, _MOST_ROWS_OF_A_TABLE = 32, 256
_OF_A_SHIFT = 1 / math.sqrt(math.pi)  # the energy distance of a small shift, over its square in variances
_MOST_WEIGHT, _LEAST_WEIGHT, _LEAST_SENSITIVITY = 20.0, 0.2, 1e-3
_PERTURBATION = 0.03  # of an output's size: about a chip's error, so that a step function shows some of it


@dataclass(frozen=True)
class Sensitivity:
    """Of all a layer's groups, side by side. The fields are those of a `MappingProblem`."""

    fit: Reads
    held_out: Reads
    extremes: torch.Tensor
    sensitivity: torch.Tensor
    reads_an_example: float
    coherence: float
    input_coherence: float

    @property
    def reads(self) -> int:
        return len(self.fit) + len(self.held_out) * (self.held_out is not self.fit)

    def left_out(self) -> "Sensitivity":
        """With only the reads, as a pass without gradients gives them."""
        fit = Reads.alike(self.fit.x)
        held_out = fit if self.held_out is self.fit else Reads.alike(self.held_out.x)
        alike = torch.ones_like(self.sensitivity)
        return replace(self, fit=fit, held_out=held_out, sensitivity=alike, coherence=1.0, input_coherence=1.0)


Sensitivities = dict[TiedLayers, Sensitivity]


def unseen_examples(typical: Data) -> int:
    """How many of the first that `typical.sample` chooses with the seed 0 are kept from every fit, to check it."""
    first = next(in_batches(typical, tokens=4 * _TOKENS_A_BATCH, values=1 << 21))
    return min(len(first), len(typical) // _FEWEST_BATCHES) if len(typical) >= 2 * _FEWEST_BATCHES else 0


def sensitivities(
    software: nn.Module,
    layers: list[TiedLayers],
    typical: Data,
    task: Task | None,
    with_gradients: bool,
    progress: Progress,
) -> Sensitivities:
    """Layers that the inputs never reach are left out."""
    watchers = {tied: _Watcher(tied.first) for tied in layers}
    watched = with_maps(software, {layer: watcher for tied, watcher in watchers.items() for layer in tied.layers})
    tokens = _OF_A_LANGUAGE_MODEL if isinstance(task, LanguageModelling) else _TOKENS_A_BATCH
    size = max(1, min(64, len(typical) // _FEWEST_BATCHES))

    def run(batches: list[Examples], read: Callable[[Inputs], object], keeps: bool = True) -> None:
        for number, batch in enumerate(batches):
            for watcher in watchers.values():
                watcher.batch, watcher.keeps = batch.inputs, keeps
                watcher.is_held_out = number % _HELD_OUT_ONE_IN == 1
            with sampling(watched, derive(number, "sensitivity")):
                read(beside(watched, batch.inputs, copy=True))
            progress("Finding each layer's sensitivity", number + 1, len(batches))

    forward = partial(task.predict if task else call, watched)
    first, unseen = next(in_batches(typical, size, tokens)), unseen_examples(typical)
    run([first], forward)
    examples = _share_out_memory([*watchers.values()], len(first), len(typical) - unseen)
    batches = [*in_batches(typical.sample(examples, 0, skip=unseen), size, tokens)]
    weights = None
    try:
        weights = output_weights(software, task, typical) if with_gradients else None
        run(batches, forward if weights is None else partial(_backward, watched, task, weights))
    except (RuntimeError, InputError) as error:
        if not with_gradients:
            raise
        instead = "all layers count alike" if weights is None else "each layer is perturbed"
        warnings.warn(f"the layers' sensitivities cannot be found by gradients, so {instead}: {error}", stacklevel=2)
        for watcher in watchers.values():
            watcher.forget()
        run(batches, forward)
    run([*in_batches(typical.sample(unseen, 0), size, tokens)] if unseen else [], forward, keeps=False)
    for watcher in watchers.values():
        watcher.keeps = False
    found = {}
    for tied, watcher in ((tied, each) for tied, each in watchers.items() if each.kept):
        if not (watcher.extremes.isfinite().all() and all(reads.isfinite().all() for reads, *_ in watcher.kept)):
            raise InputError(f"layer {tied.first.label!r}: the calibration inputs give it NaN or infinite values")
        if weights is not None and not (watcher.squares.isfinite().all() and watcher.squares.any()):
            distance = _by_perturbation(watched, watcher, batches[:_FEWEST_BATCHES], task, weights)
            watcher.squares.fill_(
                max(distance, _LEAST_SENSITIVITY**3 / watcher.output_size**2) * examples / len(watcher.squares)
            )
        found[tied] = watcher.sensitivity(examples)
        watcher.forget()
    return found


def problems_of(
    tied: TiedLayers, plan: DeploymentPlan, layers: list[TiedLayers], found: Sensitivities
) -> list[MappingProblem]:
    """One for each group. A layer that was not reached has no reads."""
    weights = tied.weights()
    backward = next((found.get(other) for other in layers if other.source is tied), None)
    problems = []
    for group, (mean, std) in enumerate(weights):
        part = partial(_of_group, group=group, groups=len(weights))
        problem = replace(
            MappingProblem.of(mean, std, plan.spec(tied)),
            looks_up=tied.looks_up,
            only_noise=posterior_of(tied.first).fixed,
            is_two_way=any(other.source is tied for other in layers),
        )
        if own := found.get(tied):
            fit = Reads(part(own.fit.x), own.fit.weight)
            problem = replace(
                problem,
                fit=fit,
                held_out=fit if own.held_out is own.fit else Reads(part(own.held_out.x), own.held_out.weight),
                extremes=part(own.extremes),
                sensitivity=part(own.sensitivity),
                row_sensitivity=mean.square() @ part(own.sensitivity),
                reads_an_example=own.reads_an_example,
                coherence=own.coherence,
                input_coherence=own.input_coherence,
            )
        if backward:
            power = backward.fit.mean_of(part(backward.fit.x).square())
            problem = replace(problem, backward_sensitivity=part(backward.sensitivity), backward_power=power)
        problems.append(problem)
    return problems


def one_tile_of_the_table(problem: MappingProblem) -> MappingProblem:
    """For an embedding's trials: some of the rows that were read."""
    rows = problem.fit.x[: problem.spec.hardware.rows or _MOST_ROWS_OF_A_TABLE, 0].unique()
    mean, variance = problem.mean[rows], None if problem.variance is None else problem.variance[rows]
    reads = one_row_each(mean)
    return replace(
        problem,
        mean=mean,
        variance=variance,
        fit=reads,
        held_out=reads,
        extremes=reads.x[:0],
        row_sensitivity=problem.row_sensitivity[rows],
    )


def _of_group(values: torch.Tensor, group: int, groups: int) -> torch.Tensor:
    return values if groups == 1 else values.chunk(groups, dim=-1)[group].contiguous()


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
            outputs = _outputs(network, task, batch)
            shares = _fitted_to(weights, outputs) / outputs.shape[1]
            probe = (outputs * random_signs(outputs.detach().double()) * shares.sqrt()).sum()
        if probe.requires_grad:
            probe.backward()


def _by_perturbation(
    network: nn.Module, watcher: "_Watcher", batches: list[Examples], task: Task | None, weights: torch.Tensor
) -> float:
    """The distance that a variance of 1 at all of a layer's outputs adds, from two runs with the same draws."""
    std = _PERTURBATION * watcher.output_size
    total = 0.0
    for number, batch in enumerate(batches):
        runs = []
        for each in find(network, _Watcher):
            each.batch = batch.inputs
        for perturbation in (std, 0.0):
            watcher.perturbation = perturbation
            with sampling(network, number):
                runs.append(_outputs(network, task, beside(network, batch.inputs, copy=True)))
        change = torch.where(runs[0] == runs[1], 0, runs[0] - runs[1])  # masks are infinite on both sides
        total += float((change.square() * _fitted_to(weights, change)).mean(1).sum())
    return total / sum(map(len, batches)) / std**2


def _outputs(network: nn.Module, task: Task | None, batch: Inputs) -> torch.Tensor:
    return task.draw(network, batch)["outputs"] if task else output_of(network, batch)


def _fitted_to(weights: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
    """Outputs of another length, as of a longer sentence, all count as the median one does."""
    return (weights if weights.shape == outputs.shape[1:] else weights.median()).to(outputs.device)


def _share_out_memory(watchers: list["_Watcher"], examples_seen: int, available: int) -> int:
    """Set the share of its reads that each keeps, and give the number of examples that are enough for all."""
    each = _VALUES_IN_ALL // sum(watcher.width for watcher in watchers)
    wanted = {one: max(_FEWEST_READS, min(each, _VALUES_A_LAYER // one.width, _MOST_READS)) for one in watchers}
    rates = {watcher: (watcher.reads or 1) / examples_seen for watcher in watchers}
    examples = min(available, math.ceil(max(_SEEN_FOR_EACH_KEPT * wanted[one] / rates[one] for one in watchers)))
    for watcher in watchers:
        watcher.share_kept = min(1.0, wanted[watcher] / (rates[watcher] * examples))
        watcher.most_kept = 2 * wanted[watcher]
        watcher.forget()
    return examples


class _Watcher(SoftwareRead):
    """Keeps some of its reads, each with its gradient's squared size, and sums the squared gradient at each output."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        self.is_dense = isinstance(layer.operation, Dense)
        self.width = 1 if self.looks_up else self.mean.shape[:2].numel()
        self.share_kept, self.most_kept = 0.0, 0
        self.batch: Inputs = None
        self.keeps, self.is_held_out = True, False
        self.perturbation = 0.0
        self.forget()

    def forget(self) -> None:
        self.kept: list[tuple[torch.Tensor, torch.Tensor, bool]] = []
        self.reads = self.reads_kept = 0
        self.squares = torch.zeros(len(self.mean) * self.mean.shape[2], dtype=torch.float64)
        self.coherent = self.incoherent = 0.0
        self.at_the_inputs = self.at_the_outputs = 0.0
        self.generator = torch.Generator().manual_seed(0)
        self.extremes = self.mean.new_zeros(0, self.width, device="cpu")
        self._reach = torch.zeros(0, 3)

    @property
    def output_size(self) -> float:
        x = torch.cat([reads for reads, *_ in self.kept[:_FEWEST_BATCHES]])[:_FEWEST_READS].to(self.mean.device)
        y = self.moments(x)
        return float((y.mean.double().square() + y.fresh).mean().sqrt()) or 1.0

    def read(self, vectors: torch.Tensor) -> torch.Tensor:
        y = super().read(vectors)
        if self.perturbation:
            y = y + self.perturbation * torch.randn(y.shape, generator=self.generator).to(y)
        x = vectors.detach()
        places = torch.arange(x.shape[:-1].numel(), device=x.device)
        if self.is_dense:
            places = without_padding(places.double().view(*x.shape[:-1], 1), self.batch).flatten().long()
        if not self.looks_up:
            self._keep_the_extremes(x.flatten(0, -2), y.detach().flatten(0, -2), places)
        if not self.keeps:
            return y
        self.reads += len(places)
        is_real = torch.zeros(*x.shape[:-1], 1, dtype=torch.bool, device=x.device)
        is_real.view(-1)[places] = True
        is_kept = torch.rand(len(places), generator=self.generator) < self.share_kept
        places = places[is_kept.to(x.device)][: self.most_kept - self.reads_kept]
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

    def _keep_the_extremes(self, x: torch.Tensor, y: torch.Tensor, places: torch.Tensor) -> None:
        """The reads with the largest input, the least input and the largest output."""
        reach = torch.stack([x.amax(1), -x.amin(1), y.abs().amax(1).to(x)], dim=1)[places].float().cpu()
        chosen = reach.topk(min(_EXTREMES, len(reach)), dim=0).indices.unique()
        reads = torch.cat([self.extremes, x[places[chosen.to(x.device)]].cpu().to(self.extremes)])
        reach = torch.cat([self._reach, reach[chosen]])
        chosen = reach.topk(min(_EXTREMES, len(reach)), dim=0).indices.unique()
        self.extremes, self._reach = reads[chosen], reach[chosen]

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
        if self.variance is None and not self.looks_up:  # samples that differ dither the DACs
            by_group = gradient.flatten(0, -2)[places].to(self.mean).unflatten(1, (len(self.mean), -1)).transpose(0, 1)
            self.at_the_inputs += float((by_group @ self.mean.mT).square().sum())
            self.at_the_outputs += float((by_group.square().sum(1) * self.mean.norm(dim=1).square()).sum())
        if x is not None:
            g = gradient[..., :_COLUMNS_FOR_COHERENCE].flatten(1, -2).double()
            self.coherent += float((x.mT @ g).square().sum())
            self.incoherent += float((x.square().sum(2) * g.square().sum(2)).sum())

    def sensitivity(self, examples: int) -> Sensitivity:
        x, weight = (torch.cat([each[k] for each in self.kept]) for k in (0, 1))  # type: ignore[misc]
        is_held_out = torch.cat([torch.full((len(reads),), held_out) for reads, _, held_out in self.kept])
        sensitivity = self.squares / examples
        if not sensitivity.any():  # nothing is known, so its own relative error counts
            sensitivity.fill_(1 / (len(sensitivity) * self.output_size**2))
        sensitivity = (sensitivity + _LEAST_SENSITIVITY * sensitivity.mean()).to(self.mean.dtype)
        weight = (_steadied(weight, x) if weight.isfinite().all() and weight.any() else torch.ones_like(weight)).to(
            self.mean.dtype
        )
        order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
        fit, held_out = (Reads(x[own], weight[own]) for own in (order[~is_held_out[order]], order[is_held_out[order]]))
        if not (len(fit) and len(held_out)):
            fit = held_out = fit + held_out  # one batch, as of one image or graph
        coherences = _ratio(self.coherent, self.incoherent), _ratio(self.at_the_inputs, self.at_the_outputs)
        return Sensitivity(fit, held_out, self.extremes, sensitivity, self.reads / examples, *coherences)


def _ratio(together: float, apart: float) -> float:
    """At least 1, since errors that cancel are not relied on."""
    return max(1.0, together / apart) if 0 < apart < math.inf else 1.0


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
