"""Each layer's typical reads, and its sensitivity, from one backward pass over calibration inputs.

To first order, an error of variance v at a layer's output adds g^2 v to the distance, where g is the gradient there of
a random probe on the network's outputs. Where no gradient passes, the layer's output is perturbed instead.

Its random numbers are the same for every seed, so that one program serves every chip.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from analogbnn.deployment.deployment_plan import DeploymentPlan, TiedLayers
from analogbnn.deployment.watcher import FEWEST_READS_KEPT, LEAST_SENSITIVITY, Sensitivity, Watcher, with_maps
from analogbnn.nn.batches import Inputs, beside, call
from analogbnn.nn.examples import Data, Examples, in_batches
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.network import find
from analogbnn.nn.outputs import output_of
from analogbnn.nn.randomness import sampling
from analogbnn.progress import Progress
from analogbnn.tasks.language_modelling import LanguageModelling, tokens_of
from analogbnn.tasks.monte_carlo import draw, is_stochastic, scales_of
from analogbnn.tasks.task import Task, random_signs
from crossbar.mapping.commissioning import one_row_each
from crossbar.mapping.problem import MappingProblem, Reads
from crossbar.streams import derive
from devices.errors import InputError

_HELD_OUT_ONE_IN, _FEWEST_BATCHES = 4, 8
_TOKENS_A_BATCH, _OF_A_LANGUAGE_MODEL = 512, 256  # which gives a vocabulary of logits for each
# Of the reads that are kept. The first bounds the memory of them all.
_VALUES_IN_ALL, _VALUES_A_LAYER, _MOST_READS = 80_000_000, 4_000_000, 32_768
_SEEN_FOR_EACH_KEPT, _EXAMPLES_FOR_SCALES = 3, 64
_MOST_ROWS_OF_A_TABLE = 256
_OF_A_SHIFT = 1 / math.sqrt(math.pi)  # the energy distance of a small shift, over its square in variances
_PERTURBATION = 0.03  # of an output's size: about a chip's error, so that a step function shows some of it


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
    watchers = {tied: Watcher(tied.first) for tied in layers}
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
                max(distance, LEAST_SENSITIVITY**3 / watcher.output_size**2) * examples / len(watcher.squares)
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
                rounding_coherence=own.rounding_coherence,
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
    network: nn.Module, watcher: Watcher, batches: list[Examples], task: Task | None, weights: torch.Tensor
) -> float:
    """The distance that a variance of 1 at all of a layer's outputs adds, from two runs with the same draws."""
    std = _PERTURBATION * watcher.output_size
    total = 0.0
    for number, batch in enumerate(batches):
        runs = []
        for each in find(network, Watcher):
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


def _share_out_memory(watchers: list[Watcher], examples_seen: int, available: int) -> int:
    """Set the share of its reads that each keeps, and give the number of examples that are enough for all."""
    each = _VALUES_IN_ALL // sum(watcher.width for watcher in watchers)
    wanted = {one: max(FEWEST_READS_KEPT, min(each, _VALUES_A_LAYER // one.width, _MOST_READS)) for one in watchers}
    rates = {watcher: (watcher.reads or 1) / examples_seen for watcher in watchers}
    examples = min(available, math.ceil(max(_SEEN_FOR_EACH_KEPT * wanted[one] / rates[one] for one in watchers)))
    for watcher in watchers:
        watcher.share_kept = min(1.0, wanted[watcher] / (rates[watcher] * examples))
        watcher.most_kept = 2 * wanted[watcher]
        watcher.forget()
    return examples
