"""Whether the rows of a batch share a random draw, as they share the one read of a position embedding."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from analogbnn.nn.batches import Inputs, beside, take
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from analogbnn.nn.outputs import output_of
from analogbnn.nn.randomness import sampling
from analogbnn.tasks.task import Task


def shares_draws(network: nn.Module, task: Task | None, one_input: Inputs) -> bool:
    """Draws that are a row's own double when the batch does. Those from another generator than a layer's or torch's
    cannot be counted, and show only if they leave all rows equal."""
    few, first = _probe(network, task, one_input, rows=2, seed=0)
    if few and _probe(network, task, one_input, rows=4, seed=0)[0] < 2 * few:
        return True
    if not _has_equal_rows(first):
        return False
    _, second = _probe(network, task, one_input, rows=2, seed=1)
    return _has_equal_rows(second) and not torch.equal(first, second)


def _has_equal_rows(outputs: torch.Tensor) -> bool:
    return bool((outputs == outputs[0]).all())


def _probe(network: nn.Module, task: Task | None, one_input: Inputs, rows: int, seed: int) -> tuple[int, torch.Tensor]:
    """The number of random values that a batch of copies takes, and its outputs."""
    batch = take(beside(network, one_input), torch.zeros(rows, dtype=torch.int64))
    counter = _DrawCounter()

    def count_reads(layer: nn.Module, arguments: tuple, output: torch.Tensor) -> None:
        counter.draws += output.numel()

    with sampling(network, seed), ExitStack() as hooks:
        for layer in find(network, Layer):
            hooks.enter_context(layer.register_forward_hook(count_reads))
        with counter:
            outputs = task.draw(network, batch)["outputs"] if task else output_of(network, batch)
    return counter.draws, outputs.nan_to_num()


class _DrawCounter(TorchFunctionMode):
    """Counts the values of each call that moves torch's generator on."""

    draws = 0

    def __torch_function__(self, function: Callable, types: Any, arguments: Sequence = (), keywords: Any = None) -> Any:
        before = _generator_states()
        result = function(*arguments, **(keywords or {}))
        if isinstance(result, torch.Tensor) and _generator_states() != before:
            self.draws += result.numel()
        return result


def _generator_states() -> list[bytes]:
    states = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())]
    return [state.numpy().tobytes() for state in states]
