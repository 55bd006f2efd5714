"""The posterior of a network that needs no variational training: Laplace's, one from a file, or none."""

from pathlib import Path

import safetensors.torch
from torch import nn

from analogbnn.nn.conversion.convert import to_bayesian
from analogbnn.nn.examples import Examples
from analogbnn.nn.network import learned_layers
from analogbnn.progress import Progress
from analogbnn.training.laplace import laplace_posterior
from analogbnn.training.splits import Problem, Shift, Splits
from analogbnn.zoo.model import Model
from devices.errors import InputError, mistakes_in

_LAPLACE_EXAMPLES, _LAPLACE_TOKENS = 256, 4096


def with_posterior(
    model: Model, network: nn.Module, problem: Problem, seed: int, progress: Progress
) -> tuple[nn.Module, str]:
    """The network, and a sentence on where its stds came from."""
    if learned_layers(network):
        raise InputError(f"{model.name} is Bayesian already, so it takes no `posterior`")
    if model.posterior == "none":
        return network, "It is deterministic; `posterior=laplace` would make it Bayesian."
    if model.posterior == "laplace":
        known, held_out = (
            each.sample(laplace_examples(each), seed) for each in (problem.data.train, problem.data.validation)
        )
        network, temperature = laplace_posterior(network, problem.task, known, held_out, model.layers, seed, progress)
        return network, (
            f"It has a diagonal Laplace posterior from {len(known):,} examples, at a temperature of {temperature:.2g} "
            f"that was chosen on {len(held_out):,} others."
        )
    path = Path(str(model.posterior))
    with mistakes_in(path):
        try:
            stds = safetensors.torch.load_file(path)
        except safetensors.SafetensorError as error:
            raise InputError(
                f"it is no safetensors file ({error}); save the stds with safetensors.torch.save_file"
            ) from None
        return to_bayesian(
            network, stds, prior_std=model.prior_std, seed=seed, layers=model.layers
        ), f"Its stds are those of {path.name}."


def laplace_examples(examples: Examples) -> int:
    """Each token of a language model is an example."""
    tokens = examples.targets[0].numel()
    return min(len(examples), max(8, min(_LAPLACE_EXAMPLES, _LAPLACE_TOKENS // tokens)))


def without_training_set(test: Examples, known: Examples | None, posterior: str | None, shift: Shift | None) -> Splits:
    """`known` holds other examples than the test's, to calibrate on and to fit a posterior to. Without them the chip is
    calibrated on some test inputs; but Laplace reads the targets, so it takes a third of the test set away."""
    if known is None and posterior != "laplace":
        return Splits(test, test, test, shift=shift)
    if known is None:
        mixed = test.sample(len(test), 0)
        aside = min(len(test) // 3, 2 * _LAPLACE_EXAMPLES)
        known, test = mixed[:aside], mixed[aside:]
    mixed = known.sample(len(known), 0)
    held_out = min(len(mixed) // 2, _LAPLACE_EXAMPLES) if posterior == "laplace" else 0
    return Splits(mixed[held_out:], mixed[:held_out] if held_out else mixed, test, shift=shift)
