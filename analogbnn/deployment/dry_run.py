"""What one pass over a few inputs shows of a network, before any work is spent on it."""

import warnings
from contextlib import ExitStack

from torch import nn

from analogbnn.nn.batches import beside, call, tensors_in
from analogbnn.nn.examples import Data, Examples
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from analogbnn.nn.randomness import sampling
from devices.errors import InputError


def on_some(network: nn.Module, examples: Examples) -> object:
    """The network's output for the first two."""
    try:
        with sampling(network, 0):
            return call(network, beside(network, examples[:2].inputs, copy=True))
    except RuntimeError as error:
        if not any(each.shape == (len(examples),) * 2 or len(each) == 2 for each in tensors_in(examples.inputs)[1:]):
            raise
        raise InputError(
            f"the network cannot run on a part of its inputs ({error}). Each tensor's first axis must count examples; "
            "give a single graph a first axis of one, as in (features[None], adjacency[None])"
        ) from error


def bypassed_layers(network: nn.Module, typical: Data) -> set[Layer]:
    """Those whose weights the model reads itself, and which it never calls. No array would be read for them."""
    called: set[nn.Module] = set()
    with ExitStack() as hooks, warnings.catch_warnings(action="ignore"):
        for layer in find(network, Layer):
            hooks.enter_context(layer.register_forward_pre_hook(lambda module, _: called.add(module)))
        on_some(network, next(typical.parts()))
    return {layer for layer in find(network, Layer) if layer.is_read_directly and layer not in called}
