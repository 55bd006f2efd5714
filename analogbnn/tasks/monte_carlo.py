"""Monte Carlo samples of a network's outputs, in blocks of inputs that bound the memory, and the outputs' scales."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from functools import partial

import numpy as np
import torch
from torch import nn

from analogbnn.nn.batches import (
    Inputs,
    batch_size,
    beside,
    by_length,
    count,
    in_order_of_length,
    take,
    values_an_example,
)
from analogbnn.nn.examples import Data, Examples, Stream
from analogbnn.nn.held_weights import is_drawn_by_runs, one_copy
from analogbnn.nn.outputs import output_of
from analogbnn.nn.randomness import draws_noise, sampling
from analogbnn.progress import Progress, silent
from analogbnn.stats.output_terms import Scales
from analogbnn.tasks.task import Draws, Task
from crossbar.matrix_product import QuickDenseLayers
from crossbar.streams import derive
from devices.errors import InputError, NotFiniteError

MAX_VALUES, MAX_VALUES_AN_INPUT = 10**10, 20_000_000
VALUES_A_BLOCK = 4_000_000
_BATCH, _TINY_BATCH = 250, 2000  # the second for inputs of a few values, where the cost of a call would dominate
_INPUT_VALUES_A_BATCH, _TOKENS_A_BATCH = 2_000_000, 2048
_FEWEST_WEIGHTS_TO_REPEAT, _LARGE_MATRIX = 1_000_000, 250_000
_INPUTS_TO_COMPARE = 4
_LOWEST = -1e30  # stands for a mask of -inf, or of the type's minimum


class Order(Enum):
    """How an input's samples are drawn."""

    CONSECUTIVE = auto()  # one after another, in batches
    RUNS = auto()  # each in a run of its own, which the inputs share: for correlated reads and held weights
    SINGLY = auto()  # each in a call of its own: for a network whose batch shares a draw


def check_size(inputs: int, samples: int, outputs: int = 1) -> None:
    if samples * outputs > MAX_VALUES_AN_INPUT or inputs * samples * outputs > MAX_VALUES:
        raise InputError(
            f"{inputs:,} inputs x {samples:,} samples x {outputs:,} outputs is past the limit of {MAX_VALUES:,} "
            f"values, or {MAX_VALUES_AN_INPUT:,} for one input; ask for fewer `samples` or `inputs`"
        )


def count_outputs(network: nn.Module, task: Task | None, examples: Examples) -> int:
    return draw(network, examples[:1].inputs, 2, task, 0)["outputs"].shape[2]


def in_blocks(data: Data, network: nn.Module, task: Task | None, samples: int) -> Stream:
    """The examples in blocks, each with at most `VALUES_A_BLOCK` sampled outputs, or with one example."""

    def blocks(seed: int) -> Iterator[Examples]:
        for part in data.parts(seed):
            outputs = count_outputs(network, task, part)
            check_size(len(data), samples, outputs)
            size = max(1, VALUES_A_BLOCK // (samples * outputs))
            yield from (part[start : start + size] for start in range(0, len(part), size))

    return Stream(blocks, len(data))


def draw_blocks(
    network: nn.Module,
    blocks: Data,
    samples: int,
    task: Task | None,
    seed: int,
    label: str = "network",
    progress: Progress = silent,
    order: Order = Order.CONSECUTIVE,
    skip: int = 0,
    run_length: int = 1,
) -> Iterator[tuple[Examples, Draws]]:
    """Each block but the first `skip`, with its draws. A block has a seed of its own, so it can be drawn again.

    A large deterministic network is run once for each input.
    """
    done = 0
    total = len(blocks) * samples

    def advance(_: str, here: int, __: int) -> None:
        progress(f"Sampling the {label}", done + here, total)

    may_repeat = samples > 2 and _is_large(network) and not draws_noise(network)
    repeats = may_repeat and not _draws_that_vary(network, task, blocks)
    for number, block in enumerate(blocks.parts()):
        if number >= skip and repeats:
            draws = draw(network, block.inputs, 1, task, seed, label)
            advance(label, len(block) * samples, 0)
            yield block, {name: values.repeat(samples, axis=1) for name, values in draws.items()}
        elif number >= skip:
            own_seed = derive(seed, "block", number) if number else seed
            by_runs = partial(draw_by_runs, run_length=run_length)
            how = by_runs if order is Order.RUNS else partial(draw, singly=order is Order.SINGLY)
            yield block, how(network, block.inputs, samples, task, own_seed, label, advance)
        done += len(block) * samples


def with_quick_products(network: nn.Module) -> AbstractContextManager:
    """Looking at each of torch's calls would slow a small network down. It would also take torch's own encoder off its
    fused path, which gives other values for padding."""
    has_large_matrix = any(each.ndim == 2 and each.numel() >= _LARGE_MATRIX for each in network.parameters())
    has_fused_path = any(isinstance(each, nn.TransformerEncoder) for each in network.modules())
    return QuickDenseLayers() if has_large_matrix and not has_fused_path else nullcontext()


def _is_large(network: nn.Module) -> bool:
    weights = sum(map(torch.numel, network.parameters())) + sum(map(torch.numel, network.buffers()))
    return weights >= _FEWEST_WEIGHTS_TO_REPEAT


def draw(
    network: nn.Module,
    inputs: Inputs,
    samples: int,
    task: Task | None,
    seed: int,
    label: str = "network",
    progress: Progress = silent,
    singly: bool = False,
    first_copy: int = 0,
) -> Draws:
    """Arrays of (inputs, samples, ...). All the samples of one input are read before the next input; but programmed
    copies each give one sample of all the inputs."""
    with sampling(network, seed), with_quick_products(network):
        if not is_drawn_by_runs(network):
            return _in_batches(network, inputs, samples, task, label, progress, singly)
        draws = Draws()
        for run in range(samples):
            with one_copy(network, first_copy + run):
                _fill_in(draws, run, samples, _in_batches(network, inputs, 1, task, label, silent, singly=False))
            progress(label, (run + 1) * count(inputs), samples * count(inputs))
    return draws


def _fill_in(draws: Draws, run: int, runs: int, own: Draws) -> None:
    """Into arrays for all the runs. A small array kept from each would pin its run's freed activations in the heap."""
    for name, values in own.items():
        length = values.shape[1]
        if not run:
            draws[name] = np.empty((len(values), runs * length, *values.shape[2:]), values.dtype)
        draws[name][:, run * length : (run + 1) * length] = values


def _in_batches(
    network: nn.Module, inputs: Inputs, samples: int, task: Task | None, label: str, progress: Progress, singly: bool
) -> Draws:
    total = count(inputs) * samples
    draws = {}
    most = 1 if singly else _TINY_BATCH if values_an_example(inputs) <= 4 else _BATCH
    size = batch_size(inputs, most, _TOKENS_A_BATCH, _INPUT_VALUES_A_BATCH)
    places = (by_length(inputs)[:, None] * samples + torch.arange(samples)).flatten().numpy()
    inputs = in_order_of_length(inputs)
    for start in range(0, total, size):
        stop = min(start + size, total)
        first, chosen = start // samples, torch.arange(start, stop) // samples
        batch = take(beside(network, take(inputs, slice(first, int(chosen[-1]) + 1))), chosen - first)
        drawn = task.draw(network, batch) if task else {"outputs": output_of(network, batch)}
        for name, values in drawn.items():
            values = values.cpu().to(torch.promote_types(values.dtype, torch.float32))
            values = values.clamp_min(_LOWEST)
            if not values.isfinite().all():
                raise NotFiniteError(f"the {label} gave NaN or +inf among its {name}")
            if name not in draws:
                draws[name] = np.empty((total, *values.shape[1:]), values.numpy().dtype)
            draws[name][places[start:stop]] = values.numpy()
        progress(label, stop, total)
    return {name: values.reshape(-1, samples, *values.shape[1:]) for name, values in draws.items()}


def draw_by_runs(
    network: nn.Module,
    inputs: Inputs,
    samples: int,
    task: Task | None,
    seed: int,
    label: str = "network",
    progress: Progress = silent,
    run_length: int = 1,
) -> Draws:
    """For a network whose consecutive samples are not independent: independent runs, each of `run_length` consecutive
    samples. Within a run the inputs still share their noise. A run's programmed copy is that of a further chip;
    real copies take turns."""
    draws = Draws()
    first_copy = derive(seed, "copies") // 2
    for run in range(runs := samples // run_length):
        own = derive(seed, "run", run)
        _fill_in(draws, run, runs, draw(network, inputs, run_length, task, own, label, first_copy=first_copy + run))
        progress(label, (run + 1) * run_length * count(inputs), samples * count(inputs))
    return draws


def is_stochastic(network: nn.Module, task: Task | None, examples: Data) -> bool:
    """Whether its samples differ: by its weights, or by noise that its forward or its task draws."""
    return draws_noise(network) or "outputs" in _draws_that_vary(network, task, examples)


def _draws_that_vary(network: nn.Module, task: Task | None, examples: Data) -> set[str]:
    """The names of those that come out otherwise under another seed, for the first few inputs."""
    inputs = next(examples.parts())[:_INPUTS_TO_COMPARE].inputs
    first, second = (draw(network, inputs, 1, task, seed) for seed in range(2))
    return {name for name in first if not np.array_equal(first[name], second[name])}


def scales_of(pairs: Iterable[Sequence[Draws]], network: nn.Module, task: Task | None, is_stochastic: bool) -> Scales:
    """From two independent sets of the network's draws for each block."""
    blocks = iter(pairs)
    first = next(blocks)
    outputs = ((one["outputs"], other["outputs"]) for one, other in itertools.chain([first], blocks))
    scales = Scales.of(outputs, _last_bit(network, first[0]["outputs"]), is_stochastic)
    return task.floored(scales, first[0]) if task else scales.in_unknown_units()


def _last_bit(network: nn.Module, outputs: np.ndarray) -> float:
    """As a share of an output's size."""
    steps = [torch.finfo(each.dtype).eps for each in network.parameters() if each.is_floating_point()]
    return max([float(np.finfo(outputs.dtype).eps), *steps])
