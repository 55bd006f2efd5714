"""Running a network on a seed of the caller's, without disturbing its own streams."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from analogbnn.nn.examples import Examples, fingerprint
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.network import evaluating, find
from crossbar import Array
from crossbar.layouts.copies import Copies
from crossbar.readout import Readout
from crossbar.streams import derive

_SEEDING_WEIGHTS = 1000  # of each tensor


@contextmanager
def forked_torch_generator(seed: int) -> Iterator[None]:
    """For code that can only use torch's global generator, such as dropout and initialisers."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(devices=gpus):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
            generator.manual_seed(seed)
        yield


@contextmanager
def sampling(network: nn.Module, seed: int) -> Iterator[None]:
    """Eval mode, with every source of noise following `seed`. Afterwards each is where it was before."""
    with evaluating(network), forked_torch_generator(derive(seed, "torch")), ExitStack() as undo:
        for index, weight_map in enumerate(find(network, MeanFieldMap)):
            undo.callback(weight_map.generator.set_state, weight_map.generator.get_state())
            weight_map.generator.manual_seed(derive(seed, "layer", index))
        for readout in find(network, Readout):
            undo.enter_context(readout.branched(seed))
        for copies in find(network, Copies):
            undo.enter_context(copies.from_the_first())
        yield


def draws_noise(network: nn.Module) -> bool:
    """Whether any layer or array does. A forward may draw its own."""
    in_software = (each.std_gain and each.posterior.varies() for each in find(network, MeanFieldMap))
    return any(array.noisy for array in find(network, Array)) or any(in_software)


def own_seed(network: nn.Module, seed: int) -> int:
    """A seed that also follows the weights, so that two networks given the same seed have independent noise."""
    find(network, nn.Module)
    weights = [each.detach().flatten() for each in network.parameters() if not nn.parameter.is_lazy(each)]
    some = [each[:: len(each) // _SEEDING_WEIGHTS + 1] for each in weights]
    return derive(seed, fingerprint(Examples(some)))
