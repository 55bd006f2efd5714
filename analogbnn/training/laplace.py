"""A posterior without training: the diagonal Laplace approximation, tempered on held-out examples."""

import bisect
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial

import numpy as np
import torch
from torch import nn

from analogbnn.nn.batches import Inputs, beside
from analogbnn.nn.conversion.convert import bayesian_copy
from analogbnn.nn.conversion.selection import Choices, chosen_modules
from analogbnn.nn.examples import Data, Examples, Stream, first_example, in_batches
from analogbnn.nn.layer import Layer
from analogbnn.nn.loaders import as_data, as_labelled
from analogbnn.nn.low_rank import posterior_of
from analogbnn.nn.network import find, learned_layers, mean_weights, scaled_stds
from analogbnn.nn.operations.operation import Operation
from analogbnn.nn.posterior import Posterior
from analogbnn.nn.randomness import own_seed, sampling
from analogbnn.progress import Progress, silent
from analogbnn.tasks.embeddings import Embeddings
from analogbnn.tasks.inference import task_for
from analogbnn.tasks.monte_carlo import draw_blocks, in_blocks
from analogbnn.tasks.task import Task, each_prediction_apart
from crossbar.streams import derive
from crossbar.torch_modes import at_least_single, with_ordinary_tensors
from devices.errors import InputError

_FEWEST_EXAMPLES, _BATCH = 8, 16
_FACTORS = 2.0 ** np.arange(-14, 1)  # on the stds; its square is the temperature
# The mean rise in the NLL that one weight draw may cause, and the share of that which averaging may leave. Noise that
# is fresh for every patch hardly spreads a network's outputs, but through its ReLUs it shifts them.
_ALLOWED_NATS, _LASTING_SHARE = 0.05, 0.2
_DRAWS_IN_ALL, _FEWEST_DRAWS, _MOST_DRAWS = 8000, 4, 200  # of scored rows, and then of each example


@with_ordinary_tensors
def laplace(
    model: nn.Module,
    x: Inputs,
    y: object = None,
    *,
    task: Task | str | None = None,
    validation: object = None,
    layers: Choices = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> nn.Module:
    """A Bayesian copy of a trained network, from a few hundred examples that are not those of its test.

    A weight's variance is T / (its Fisher information over the examples + 1 / its layer's mean square weight). The
    temperature T, at most 1, is that at which one draw of the weights raises the NLL by 0.05 nats on average,
    or a prediction of many draws by 0.01, on `validation`, which is (x, y) or a DataLoader, or else on half of x. By
    default embeddings stay deterministic.
    """
    known = as_data(model, x, y)
    found = task_for(model, known, task)
    if found is None or (found.needs_targets and first_example(known).targets is None):
        raise InputError("tempering a Laplace posterior needs targets: pass y, or a DataLoader of (inputs, targets)")
    if validation is None:
        known, held_out = _halves(known)
    else:
        held_out = as_labelled(model, validation, "validation")
        if found.needs_targets and first_example(held_out).targets is None:
            raise InputError("`validation` needs targets: pass it as (x, y), or as a DataLoader of such pairs")
    return laplace_posterior(model, found, known, held_out, layers, seed, progress or silent)[0]


def laplace_posterior(
    model: nn.Module, task: Task, known: Data, held_out: Data, layers: Choices, seed: int, progress: Progress
) -> tuple[nn.Module, float]:
    """The network, and its temperature."""
    if isinstance(task, Embeddings):
        raise InputError(
            "a Laplace posterior needs a likelihood, which embeddings lack; give each weight's std instead"
        )
    if learned_layers(model):
        raise InputError("the model is Bayesian already")
    stds = dict.fromkeys(_weights_of(model, layers), 1.0)
    if not stds:
        raise InputError(
            "the model has no layer that can be made Bayesian, but for embeddings, which `layers` can name"
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the stds of .* are not used")
        network = bayesian_copy(model, stds, 1.0, None, own_seed(model, seed), layers, None, "svd").eval()
    with mean_weights(network):
        task = task.fitted(network, held_out)
        information = fisher_information(network, task, known, seed, progress)
        plain, _ = _nll_of_draws(network, task, held_out, 1, seed, "deterministic network", progress)
    posteriors = [each for each in find(network, Posterior) if not each.fixed]
    for each in posteriors:
        variance = float(at_least_single(each.mean.detach()).square().mean()) or 1e-12
        each.log_std.data.copy_((information.pop(each, torch.zeros(())) + 1 / variance).log() / -2)
        each.prior_std = variance**0.5
        each.has_fitted_prior = True
    draws = min(max(_DRAWS_IN_ALL // len(plain), _FEWEST_DRAWS), _MOST_DRAWS)

    @cache
    def rise_at(factor: float) -> float:
        with scaled_stds(network, factor):
            label = f"posterior at a temperature of {factor**2:.1g}"
            found = _nll_of_draws(network, task, held_out, draws, seed, label, progress)
        of_one, of_all = (each.mean() - plain.mean() for each in found)
        lasting = (draws * of_all - of_one) / (draws - 1)  # the rest falls as 1 / draws
        return max(of_one, lasting / _LASTING_SHARE)

    factor = _factor_for(rise_at)
    for each in posteriors:
        each.log_std.data += np.log(factor)
    return network, factor**2


def _factor_for(rise_at: Callable[[float], float]) -> float:
    """Where the rise reaches what is allowed: a bisection on the ladder, then a power law between two rungs.

    The mean over single draws is smooth in the factor. A prediction's error rate, or its NLL, would not do alone: it
    may hardly move until the posterior is far too wide, so that luck would choose.
    """
    above = bisect.bisect(_FACTORS, _ALLOWED_NATS, key=rise_at)
    if above in (0, len(_FACTORS)):
        return float(_FACTORS[min(above, len(_FACTORS) - 1)])
    low, high = _FACTORS[above - 1], _FACTORS[above]
    rises = max(rise_at(low), _ALLOWED_NATS / 16), rise_at(high)
    return float(np.exp(np.interp(np.log(_ALLOWED_NATS), np.log(rises), np.log([low, high]))))


def fisher_information(
    network: nn.Module, task: Task, data: Data, seed: int, progress: Progress = silent
) -> dict[Posterior, torch.Tensor]:
    """The sum of (input x the output's gradient)^2 over all reads, for a network that uses its means.

    For one read an example that is the diagonal of the Fisher information. Over patches and tokens it has no cross
    terms, since each read draws its own weights.
    """
    found: dict[Posterior, torch.Tensor] = defaultdict(lambda: torch.zeros(()))

    def add(layer: Layer, operation: Operation, x: torch.Tensor, gradient: torch.Tensor) -> None:
        variance = torch.zeros_like(posterior_of(layer).log_std, requires_grad=True)
        with torch.enable_grad():
            spread = operation.native(at_least_single(x).square() if x.is_floating_point() else x, variance)
        (own,) = torch.autograd.grad(spread, variance, at_least_single(gradient).square())
        found[posterior_of(layer)] = own.add_(found[posterior_of(layer)])

    def watch(layer: Layer, _: nn.Module, arguments: tuple, y: torch.Tensor) -> torch.Tensor:
        y = y if y.requires_grad else y.requires_grad_()
        y.register_hook(partial(add, layer, arguments[0], arguments[1].detach().clone()))
        return y.clone()  # the model may go on in place

    with sampling(network, derive(seed, "Fisher")), ExitStack() as undo:
        for parameter in network.parameters():
            undo.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad_(False)
        for layer in learned_layers(network):
            undo.enter_context(layer.map.register_forward_hook(partial(watch, layer)))
        done = 0
        for batch in in_batches(data, _BATCH):
            with torch.enable_grad():
                probe = task.fisher_probe(network, Examples(*beside(network, (batch.inputs, batch.targets), copy=True)))
            if not (probe.requires_grad and probe.isfinite()):
                raise InputError(
                    "a Laplace posterior needs finite outputs that have gradients, and the model gives none"
                )
            probe.backward()
            progress("Computing the Fisher information", done := done + len(batch), len(data))
    return dict(found)


def _weights_of(model: nn.Module, layers: Choices) -> list[str]:
    """A row of an embedding that the examples never reach would keep its prior, which is as wide as its weights."""
    chosen = chosen_modules(model, layers)
    matrices = {each for module in chosen for each in module.parameters(recurse=False) if each.ndim > 1}
    if layers is None:
        matrices -= {module.weight for module in find(model, nn.Embedding)}
    return [name for name, each in model.named_parameters() if each in matrices]


def _halves(data: Data) -> tuple[Data, Data]:
    if len(data) < _FEWEST_EXAMPLES:
        raise InputError(f"{len(data)} examples are too few for a Laplace posterior; give it a few hundred")
    if isinstance(data, Examples):
        mixed = data.sample(len(data), 0)
        return mixed[::2], mixed[1::2]

    def every_other(first: int, seed: int) -> Iterator[Examples]:
        for part in data.parts(seed):
            if len(part) > first:
                yield part[first::2]
            first = (first + len(part)) % 2

    return Stream(partial(every_other, 0)), Stream(partial(every_other, 1))


def _nll_of_draws(
    network: nn.Module, task: Task, data: Data, samples: int, seed: int, label: str, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """Of each example or token under each single draw, and under all together. Every temperature has the same random
    numbers."""
    blocks = in_blocks(data, network, task, samples)
    single, together = [], []
    for block, draws in draw_blocks(network, blocks, samples, task, derive(seed, "tempering"), label, progress):
        targets = np.asarray(None if block.targets is None else block.targets.repeat_interleave(samples, dim=0))
        single.append(task.statistics(each_prediction_apart(draws, 1), targets)["nll"])
        together.append(task.statistics(draws, np.asarray(block.targets))["nll"])
    return np.concatenate(single, dtype=float), np.concatenate(together, dtype=float)
