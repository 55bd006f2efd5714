"""From a model of the zoo to a network with its posterior: by variational training, by Laplace, or from a file."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from analogbnn.comparing.rounds import ROUNDS
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Provenance, Subject
from analogbnn.deployment.defaults import analog_layers
from analogbnn.deployment.deployment_plan import check_layer_settings
from analogbnn.nn.conversion.convert import as_layers, bayesian_copy, copied, to_bayesian
from analogbnn.nn.conversion.given_stds import warn_of_large_stds
from analogbnn.nn.conversion.selection import chosen_layers
from analogbnn.nn.examples import Examples
from analogbnn.nn.network import learned_layers
from analogbnn.nn.randomness import forked_torch_generator
from analogbnn.progress import Progress, silent
from analogbnn.tasks.monte_carlo import check_size, count_outputs
from analogbnn.training.hardware_aware import Trained, fine_tuned
from analogbnn.training.laplace import laplace_posterior
from analogbnn.training.loop import Training, Validation
from analogbnn.training.network_cache import train_once
from analogbnn.training.splits import Problem, Shift, Splits
from analogbnn.zoo.model import Model
from crossbar import Hardware
from crossbar.array import Array, check_tiles
from crossbar.programming.spec import Spec, specify
from crossbar.streams import derive
from devices import Device
from devices.errors import InputError, mistakes_in

_LAPLACE_EXAMPLES, _LAPLACE_TOKENS = 256, 4096
_KL_WARM_UP = 0.3  # without it the mixture prior's narrow part holds on to factors that start near 0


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


def check_run(model: Model, problem: Problem, sampling: Sampling, specs: Sequence[Spec] = ()) -> None:
    """What a study on those chips would refuse is refused before the training, and not after it."""
    task, data = problem
    with warnings.catch_warnings(action="ignore"), forked_torch_generator(0):
        network = model.build()
        outputs = count_outputs(network, task, data.test)
        check_size(min(sampling.inputs, len(data.test)), sampling.samples or ROUNDS[0], outputs)
        analog = sampling.analog or analog_layers(network, task)
        layers = chosen_layers(as_layers(network if model.posterior else _bayesian(model, network)), analog)
        for spec in specs:
            check_layer_settings(spec.hardware, layers)
            for layer in layers:
                with mistakes_in(f"layer {layer.label!r}"):
                    own = specify(spec.device, spec.hardware.for_layer(layer.label))
                    check_tiles(own, *layer.operation.matrices(layer.mean_weight())[0].T.shape)
            Array(torch.eye(2), torch.full((2, 2), 0.1), spec.device, Hardware(**dict(spec.hardware.variants[0])))


def trained_subject(
    model: Model,
    problem: Problem,
    settings: Training,
    progress: Progress = silent,
    noise: Device | None = None,
    within: Spec | None = None,
    place: str = "cpu",
) -> Subject:
    """With `noise`, the weights have that device's shape. `within` adds hardware-aware training, for half as many
    epochs at half the rate."""
    if not settings.epochs and not model.pretrained:
        raise InputError("`epochs` must be at least 1: this model starts untrained")
    if settings.epochs and problem.data.train is problem.data.test:
        raise InputError("there is no training set, so `epochs` must be 0")
    if model.posterior and (noise or within):
        raise InputError("`train_for_device` and `train_noise` need variational training, which `posterior` replaces")
    last = first = trained(model, problem, settings, progress, noise, place)
    if model.posterior:
        network, source = with_posterior(model, last.network, problem, settings.seed, progress)
        used = {"posterior": Path(model.posterior).name} | (last.settings.model_dump() if settings.epochs else {})
        cautions = (model.caution,) if model.caution else ()
        provenance = Provenance(model.name, f"{model.description} {source}", used, last.history, cautions)
        return Subject.of_problem(network, problem, provenance)
    if within:

        def run(network: nn.Module, own: Training) -> list[Validation]:
            label = f"Training for the device, KL weight {own.kl_weight:.2g}"
            return train_once(network, problem, own, _file_name(model), progress, label)

        halved = settings.replace(epochs=max(1, settings.epochs // 2), learning_rate=settings.learning_rate / 2)
        last = fine_tuned(first, halved, within, run)
    subject = Subject.of_problem(last.network, problem, _provenance(model, settings, last, noise, within))
    return replace(subject, unconstrained=first.network if within else None)


def trained(
    model: Model,
    problem: Problem,
    settings: Training,
    progress: Progress = silent,
    noise: Device | None = None,
    place: str = "cpu",
) -> Trained:
    """Load the network with these settings and data, or train it, going on from where an earlier run stopped.

    Factors that start from the SVD start from that of the full-rank network, which is trained first.
    """
    with forked_torch_generator(derive(settings.seed, "initial weights")):
        start = model.build()
    if model.posterior:
        settings = settings.replace(kl_weight=0.0)
        network = start.to(place).eval()
        history = []
        if settings.epochs:
            network = copied(network)
            history = train_once(network, problem, settings, _file_name(model), progress, "Training")
        return Trained(network, settings, history)
    if model.rank is not None:
        if model.start == "svd":
            start = trained(replace(model, rank=None), problem, settings, progress, noise, place).network
        settings = settings.replace(kl_warm_up=settings.kl_warm_up or _KL_WARM_UP)
    network = _bayesian(model, start, noise, settings.seed).to(place)
    if model.pretrained and model.rank is None and not learned_layers(start):
        warn_of_large_stds(network)
    label = "Training" if model.rank is None else "Training the factors"
    return Trained(network, settings, train_once(network, problem, settings, _file_name(model), progress, label))


def _bayesian(model: Model, start: nn.Module, noise: Device | None = None, seed: int = 0) -> nn.Module:
    if model.rank is None and learned_layers(start):
        if noise or model.layers:
            raise InputError(f"{model.name} is Bayesian already, so it takes no `bayesian` and no `train_noise=device`")
        return start
    return bayesian_copy(start, model.initial_std, model.prior_std, noise, seed, model.layers, model.rank, model.start)


def _file_name(model: Model) -> str:
    return re.sub(r"[^\w-]", "_", model.name.rpartition(":")[2])[-60:]


def _provenance(
    model: Model, settings: Training, last: Trained, noise: Device | None, within: Spec | None
) -> Provenance:
    description = model.description
    if not settings.epochs:
        description += " It was deployed as it was given, with no training."
    elif settings.kl_weight:
        tuned = model.tuned and model.rank is None and settings.kl_weight == model.training.kl_weight
        chosen = ", which was chosen on validation data" if tuned else ""
        description += f" It was trained with a KL weight of {settings.kl_weight:g}{chosen}; 1 would be the true ELBO."
    if within:
        description += f" Hardware-aware training chose {last.settings.kl_weight:.2g} on validation data."
    training = settings.model_dump() | {
        "kl_warm_up": last.settings.kl_warm_up,
        "initial_std": model.initial_std,
        "prior_std": model.prior_std,
        "bayesian": model.layers,
        "rank": model.rank,
        "start": model.rank and model.start,
    }
    cautions = (model.caution,) if model.caution else ()
    shape = "device" if noise else "gaussian"
    return Provenance(model.name, description, training, last.history, cautions, shape, last.settings.kl_weight)
