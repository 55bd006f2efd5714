"""The other software model: one weight draw for a whole image or sequence."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from analogbnn.nn.batches import count, split
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.network import find
from analogbnn.nn.outputs import main_output
from crossbar.layouts.copies import Copies
from devices.errors import InputError

_AS_COPIES = "_is_sampled_as_copies"


class Held(nn.Module):
    """Runs the inputs in groups of `together`, each group under one draw of all the weights."""

    def __init__(self, network: nn.Module, together: int) -> None:
        super().__init__()
        if not find(network, MeanFieldMap):
            raise InputError("the network has no Bayesian layers in software; make it with to_bayesian()")
        self.network = network
        self.together = together
        self.training = network.training

    def forward(self, *arguments: Any, **keywords: Any) -> torch.Tensor:
        maps = {weight_map.posterior: weight_map for weight_map in find(self.network, MeanFieldMap)}
        outputs = []
        try:
            for group in split((arguments, keywords), self.together):
                for posterior, weight_map in maps.items():
                    posterior.held = weight_map.draw_weight()
                outputs.append(main_output(self.network(*group[0], **group[1]), count(group)))
        finally:
            for posterior in maps:
                posterior.held = None
        return torch.cat(outputs)


def held(network: nn.Module) -> nn.Module:
    """A view of a Bayesian network in which each input keeps one weight draw for all its patches, tokens and steps.

    The network itself, like a chip, draws afresh for each of them. Inputs lie along the first axis, and run one by one.
    """
    return Held(network, together=1)


def shares_weights(network: nn.Module) -> bool:
    """Whether the inputs of a batch share their held weights."""
    return is_drawn_by_runs(network) or any(view.together > 1 for view in find(network, Held))


def as_copies(network: nn.Module) -> nn.Module:
    """The same network, of which each Monte Carlo sample takes one draw of the weights, as from a programmed copy."""
    view = copy.copy(network)
    vars(view)[_AS_COPIES] = True
    return view


def is_drawn_by_runs(network: nn.Module) -> bool:
    return _AS_COPIES in vars(network) or bool(find(network, Copies))


@contextmanager
def one_copy(network: nn.Module, number: int) -> Iterator[None]:
    """Arrays read that copy, and layers in software hold a fresh draw. Latent noise stays fresh."""
    maps = {each.posterior: each for each in find(network, MeanFieldMap) if not each.posterior.fixed}
    with ExitStack() as undo:
        for copies in find(network, Copies):
            undo.enter_context(copies.held(number))
        for posterior, weight_map in maps.items():
            undo.callback(setattr, posterior, "held", None)
            posterior.held = weight_map.draw_weight()
        yield


def with_turns(chip: nn.Module) -> nn.Module:
    """Each call of a chip with copies then reads one of them throughout, however often it reads a layer."""
    if find(chip, Copies):
        chip.register_forward_pre_hook(_hold_the_next)
        chip.register_forward_hook(_let_go, always_call=True)
    return chip


def _hold_the_next(chip: nn.Module, _: object) -> None:
    for copies in find(chip, Copies):
        copies.holds.append(copies.next_turn())


def _let_go(chip: nn.Module, *_: object) -> None:
    for copies in find(chip, Copies):
        del copies.holds[-1:]
