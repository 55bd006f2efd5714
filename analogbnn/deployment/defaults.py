"""What a network gets where its user does not say, and what a pass over a few inputs shows of it."""

import warnings
from contextlib import ExitStack

import torch
from torch import nn

from analogbnn.nn.batches import Inputs, beside, call, tensors_in, tokens_an_example, values_an_example
from analogbnn.nn.examples import Data, Examples, first_example
from analogbnn.nn.layer import Layer
from analogbnn.nn.network import find
from analogbnn.nn.outputs import main_output
from analogbnn.nn.randomness import sampling
from analogbnn.tasks.inference import declared_task
from analogbnn.tasks.language_modelling import LanguageModelling
from analogbnn.tasks.scoring import USUAL_PREDICTION_SAMPLES
from analogbnn.tasks.task import Task
from crossbar import Hardware
from devices.errors import InputError

_CALIBRATION_EXAMPLES, _CALIBRATION_TOKENS, _CALIBRATION_VALUES = 4096, 16_384, 29_000_000
_OF_THE_TEST_SET = 1024
_LEAST_SHARE_OF_BLOCKS = 0.1  # of the largest list of them, as an encoder's is of a decoder's


def prediction_samples(hardware: Hardware | None, is_stochastic: bool) -> int:
    """The samples in one prediction. A deterministic network takes one read."""
    return (hardware and (hardware.copies or hardware.cost.samples)) or (
        USUAL_PREDICTION_SAMPLES if is_stochastic else 1
    )


def calibration_size(example: Inputs, from_the_test_set: bool) -> int:
    """Long sequences and large images give many reads each, so fewer of them are enough."""
    by_size = (
        _CALIBRATION_TOKENS // tokens_an_example(example),
        _CALIBRATION_VALUES // max(1, values_an_example(example)),
    )
    return max(8, min(_OF_THE_TEST_SET if from_the_test_set else _CALIBRATION_EXAMPLES, *by_size))


def analog_layers(network: nn.Module, task: Task | None) -> tuple[str, ...] | None:
    """None for all. Of a language model it is the blocks: its embeddings and its head are tables with a row for each
    word."""
    if not isinstance(task, LanguageModelling):
        return None
    lists = {name: module for name, module in network.named_modules() if isinstance(module, nn.ModuleList)}
    sizes = {name: sum(map(torch.numel, module.parameters())) for name, module in lists.items()}
    outermost = [name for name in lists if not any(name.startswith(f"{other}.") for other in lists)]
    return tuple(name for name in outermost if sizes[name] > _LEAST_SHARE_OF_BLOCKS * max(sizes.values())) or None


def task_of(network: nn.Module, typical: Data) -> Task | None:
    """For a mapping that is told none: what the model declares; or language modelling, if each token gives a logit for
    each word of an embedding."""
    if isinstance(declared := declared_task(network, first_example(typical)), Task):
        return declared
    example = first_example(typical).inputs
    if (tokens := tokens_an_example(example)) == 1:
        return None
    try:
        with sampling(network, 0):
            shape = main_output(call(network, beside(network, example, copy=True)), 1).shape
    except InputError:
        return None
    vocabularies = {each.num_embeddings for each in network.modules() if hasattr(each, "num_embeddings")}
    return LanguageModelling() if shape[1:-1] == (tokens,) and shape[-1] in vocabularies else None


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
