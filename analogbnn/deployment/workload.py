"""The work of one sample of a prediction, in each layer and between them, as a mean over the inputs."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from analogbnn.nn.batches import (
    Inputs,
    beside,
    call,
    count,
    fitted_to,
    split,
    take,
    tensors_in,
    token_mask,
    tokens_an_example,
)
from analogbnn.nn.conversion.convert import as_layers
from analogbnn.nn.conversion.selection import unconverted
from analogbnn.nn.examples import Data, first_example, in_batches
from analogbnn.nn.layer import Layer
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.network import find, mean_weights
from analogbnn.nn.operations.operation import Lookup
from analogbnn.nn.randomness import draws_noise, sampling
from analogbnn.tasks.task import Task

_PLAIN_KINDS = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d
ACTIVATIONS, NORMALISATION, ATTENTION = KINDS = "activations", "normalisation", "attention"
_OF_A_NORM = 4  # for each value: its mean, its square, its division and its gain
_OF_A_SOFTMAX = 4  # the largest, an exponential from a table, a sum and a division
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot"}
_REDUCTIONS = "mean", "sum", "amax", "amin", "max", "min", "var", "std"
_NO_ARITHMETIC = {"clone", "copy", "_to_copy", "masked_fill", "isfinite", "isnan", "isinf"}


class _Reads(NamedTuple):
    """Of one layer in one batch: those for each token that is no padding, and the others."""

    by_token: float = 0.0
    others: float = 0.0

    def of(self, batch: Inputs) -> float:
        return self.others + (0 if (mask := token_mask(batch)) is None else self.by_token * int(mask.sum()))


_ByLabel = dict[str | tuple[str], _Reads]  # a kind of operation between the layers stands in a tuple


@dataclass(frozen=True)
class LayerWork:
    """One read takes `macs` multiply-adds for its `outputs`, from its `inputs`. A `bayesian` layer draws its
    `weights` in software."""

    reads: float
    macs: int
    outputs: int
    looks_up: bool
    bayesian: bool
    inputs: int
    weights: int
    has_bias: bool


@dataclass(frozen=True)
class Workload:
    """`layers` go by label. `uncounted` names the weight matrices whose use cannot be seen, and `unseen_macs`
    guesses their work, as if each were read as often as the most read layer. `between` holds the multiply-adds
    between the layers, by kind."""

    layers: dict[str, LayerWork]
    uncounted: tuple[str, ...]
    is_stochastic: bool = True
    unseen_macs: float = 0.0
    between: dict[str, float] = field(default_factory=dict)

    @property
    def multiply_adds(self) -> float:
        return sum(layer.reads * layer.macs for layer in self.layers.values())


def software_workload(network: nn.Module, data: Data, task: Task | None, is_stochastic: bool) -> Workload:
    """Of an ordinary or a Bayesian network. Inputs take the routes that its mean weights give them."""
    with warnings.catch_warnings(action="ignore"):  # this copy is only counted
        layered = as_layers(network, without_hooks_only=True)
        bayesian = {layer.label for layer in find(layered, Layer) if draws_noise(layer)}
        with mean_weights(layered) if find(layered, MeanFieldMap) else ExitStack():
            return workload(layered, data, task, bayesian, is_stochastic)


def workload(
    network: nn.Module,
    data: Data,
    task: Task | None = None,
    bayesian: set[str] | None = None,
    is_stochastic: bool = True,
) -> Workload:
    """Of a network of layers. Each input counts as if it ran alone and had no padding. By default every layer counts as
    `bayesian`."""
    others = unconverted(network)
    plain = {name: each for name, each in network.named_modules() if name in others and isinstance(each, _PLAIN_KINDS)}
    counted: dict[str, nn.Module] = {**{layer.label: layer for layer in find(network, Layer)}, **plain}
    reads_of = partial(_reads, network, counted, task)
    # A position embedding is read once for a whole batch.
    one = first_example(data).inputs
    two = take(one, torch.zeros(2, dtype=torch.int64))
    alone, twice = reads_of(one), reads_of(two)
    shared = {label for label, reads in alone.items() if twice[label].of(two) < 1.5 * reads.of(one)}
    totals = dict.fromkeys(alone, 0.0)
    for found in _of_each_batch(data, reads_of, shared):
        for label, reads in found.items():
            totals[label] += reads
    layers = {
        label: _work(
            module, totals[label] / len(data), isinstance(module, Layer) and (bayesian is None or label in bayesian)
        )
        for label, module in counted.items()
    }
    sizes = {name: _matrix_size(network, name) for name in others if name not in plain}
    sizes |= {
        each.label: each.size.numel()
        for each in find(network, Layer)
        if each.is_read_directly and not totals[each.label]
    }
    most_reads = max((layer.reads for layer in layers.values()), default=1.0)
    between = {kind: totals[kind,] / len(data) for kind in KINDS}
    return Workload(layers, tuple(sizes), is_stochastic, most_reads * sum(sizes.values()), between)


def _of_each_batch(
    data: Data, reads_of: Callable[[Inputs], _ByLabel], shared: set, may_repeat: bool = True
) -> list[dict]:
    """Of batches with the same shapes, only the 1st, 2nd, 4th and so on are run. If any of those differ, the values
    choose the route, and all are run."""
    alike: dict[tuple, list[_ByLabel]] = defaultdict(list)
    found = []
    for batch in _batches(data):
        known = alike[*(each.shape for each in tensors_in(batch))]
        is_run = not may_repeat or (len(known) + 1).bit_count() == 1
        known.append(reads_of(batch) if is_run else known[0])
        if may_repeat and known[-1] != known[0]:
            return _of_each_batch(data, reads_of, shared, may_repeat=False)
        found.append(
            {label: own.of(batch) * (count(batch) if label in shared else 1) for label, own in known[-1].items()}
        )
    return found


def _matrix_size(network: nn.Module, name: str) -> int:
    """Of a module's or a parameter's weights. A table is looked up, and one with a first axis of 1 is added."""
    owner = dict(network.named_modules()).get(name)
    parameters = [network.get_parameter(name)] if owner is None else [*owner.parameters(recurse=False)]
    return (
        0 if isinstance(owner, nn.Embedding) else sum(each.numel() for each in parameters if each.ndim > 1 < len(each))
    )


def _work(module: nn.Module, reads: float, bayesian: bool) -> LayerWork:
    has_bias = module.bias is not None or getattr(module, "random_bias", None) is not None
    if not isinstance(module, Layer):
        size = module.get_parameter("weight").shape
        inputs = size[1:].numel() * getattr(module, "groups", 1)
        return LayerWork(reads, size.numel(), size[0], False, False, inputs, size.numel(), has_bias)
    matrices = module.operation.matrices(torch.empty(module.size, device="meta"))
    outputs, inputs = (sum(matrix.shape[axis] for matrix in matrices) for axis in (0, 1))
    weights = module.size.numel()
    if isinstance(module.operation, Lookup):
        return LayerWork(reads, outputs, outputs, True, bayesian, 1, weights, has_bias)
    return LayerWork(reads, weights, outputs, False, bayesian, inputs, weights, has_bias)


def _batches(data: Data) -> Iterator[Inputs]:
    """No batch has as many examples as they have tokens, so that the two axes are told apart."""
    for batch in in_batches(data):
        is_ambiguous = token_mask(batch.inputs) is not None and len(batch) == tokens_an_example(batch.inputs) > 1
        yield from split(batch.inputs, len(batch) - is_ambiguous)


def _reads(network: nn.Module, counted: dict[str, nn.Module], task: Task | None, batch: Inputs) -> _ByLabel:
    found: _ByLabel = dict.fromkeys(counted, _Reads())
    mask, counter = token_mask(batch), OperationCounter()

    def enter(*_: object) -> None:
        counter.depth += 1

    def add(label: str, module: nn.Module, arguments: tuple, keywords: dict, y: torch.Tensor) -> None:
        x = (*arguments, *keywords.values())[0]
        if isinstance(module, Layer):
            reads = sum(vectors.shape[:-1].numel() for vectors in module.operation.vectors(x))
        else:
            reads = y.numel() // len(module.get_parameter("weight"))
        leading = x.shape[:-1] if x.is_floating_point() else x.shape
        own = None if mask is None else fitted_to(mask, leading)
        by_token, others = found[label]
        if own is not None and (own.shape[1] in leading or leading == (own.numel(),)):
            found[label] = _Reads(by_token + reads / own.numel(), others)
        else:
            found[label] = _Reads(by_token, others + reads)
        counter.depth -= 1

    with sampling(network, 0), ExitStack() as hooks:
        for label, module in counted.items():
            hooks.enter_context(module.register_forward_pre_hook(enter))
            hooks.enter_context(module.register_forward_hook(partial(add, label), with_kwargs=True))
        inputs = beside(network, batch, copy=True)
        with counter:
            (task.predict if task else call)(network, inputs)
    for kind in KINDS:
        operations = counter.counts[kind]
        found[kind,] = _Reads(others=operations) if mask is None else _Reads(operations / mask.numel())
    return found


class OperationCounter(TorchDispatchMode):
    """`counts` holds multiply-adds by kind. An activation function is one, as a table with interpolation takes. Nothing
    is counted while `depth` says that a layer is running."""

    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter[str]()
        self.depth = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        output = result[0] if isinstance(result, tuple | list) and result else result
        if not self.depth and isinstance(output, torch.Tensor) and output.is_floating_point():
            kind, count = _operations(func, args, output)
            self.counts[kind] += count
        return result


def _operations(func: Any, args: tuple, output: torch.Tensor) -> tuple[str, int]:
    name = func.overloadpacket.__name__.removesuffix("_")
    if "scaled_dot_product" in name:
        query, key, value = args[:3]
        scores = query.shape[:-1].numel() * key.shape[-2]
        return ATTENTION, scores * (query.shape[-1] + value.shape[-1] + _OF_A_SOFTMAX)
    if name in _PRODUCTS:
        return ATTENTION, 0 if _is_identity(args[-1]) else output.numel() * args[-2].shape[-1]
    if "batch_norm" in name:
        return NORMALISATION, output.numel()
    if name.endswith(("layer_norm", "group_norm", "rms_norm")):
        return NORMALISATION, _OF_A_NORM * output.numel()
    if "softmax" in name:
        return ACTIVATIONS, _OF_A_SOFTMAX * output.numel()
    if name in _REDUCTIONS or "pool" in name:
        return ACTIVATIONS, args[0].numel()
    return ACTIVATIONS, output.numel() * (torch.Tag.pointwise in func.tags and name not in _NO_ARITHMETIC)


def _is_identity(matrices: torch.Tensor) -> bool:
    """As a converted attention passes to torch's, in the place of the projections that its layers have done."""
    is_square = matrices.ndim > 1 and matrices.shape[-1] == matrices.shape[-2] > 1
    if not (is_square and (matrices.diagonal(dim1=-2, dim2=-1) == 1).all()):
        return False
    return bool(matrices.count_nonzero() == matrices.shape[:-1].numel())
