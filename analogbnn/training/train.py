"""The Python calls for training."""

from os import PathLike
from pathlib import Path

from torch import nn

import devices
from analogbnn.cache import source_digest
from analogbnn.digests import digest
from analogbnn.nn.batches import Inputs
from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.examples import Data, Examples, fingerprint, first_example
from analogbnn.nn.loaders import as_data, as_labelled
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.network import find, learned_layers
from analogbnn.tasks.inference import task_for
from analogbnn.tasks.task import Task
from analogbnn.training.checkpoint import load_checkpoint
from analogbnn.training.hardware_aware import Trained, fine_tuned
from analogbnn.training.loop import Training, TrainingData, maximise_elbo
from crossbar import Hardware
from crossbar.array import check_setup
from crossbar.streams import derive
from devices import Device
from devices.errors import InputError
from devices.files import as_path

_CHECKED_OF_A_LOADER = 1000


def train(
    network: nn.Module,
    x: Inputs,
    y: object = None,
    *,
    task: Task | str | None = None,
    validation: object = None,
    epochs: int = 10,
    batch_size: int = 128,
    learning_rate: float = 1e-3,
    kl_weight: float = 0.1,
    seed: int = 0,
    checkpoint: str | PathLike[str] | None = None,
) -> nn.Module:
    """A copy of a Bayesian network, trained by variational inference, in eval mode.

    The loss is mean NLL + kl_weight KL / len(x), so a `kl_weight` of 1 is the true ELBO. `validation` is (x, y) or a
    DataLoader; without it a tenth of x is held out. A run with a `checkpoint` file goes on from where it stopped.
    """
    settings = Training(
        epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, kl_weight=kl_weight, seed=seed
    )
    task, data = _problem(network, x, y, task, validation)
    network = _with_own_noise(network, seed)
    if checkpoint is None:
        maximise_elbo(network, task, data, settings)
        return network
    origin = {
        "data": fingerprint(data.train, data.validation),
        "settings": settings.model_dump_json(exclude={"epochs", "optimiser"}),
        "network": digest([network, task]),
        "product": source_digest(),
    }
    if (path := as_path(checkpoint)).exists():
        _check_origin(path, origin, epochs)
    maximise_elbo(network, task, data, settings, path, origin=origin)
    return network


def train_for_device(
    network: nn.Module,
    x: Inputs,
    y: object = None,
    device: Device | str = "mtj",
    hardware: Hardware | None = None,
    *,
    task: Task | str | None = None,
    validation: object = None,
    epochs: int = 5,
    batch_size: int = 128,
    learning_rate: float = 5e-4,
    kl_weight: float = 0.1,
    seed: int = 0,
) -> nn.Module:
    """Hardware-aware training: a copy of a trained Bayesian network, fine-tuned within what the device can hold.

    The KL weight is divided by 3, up to three times, until the validation NLL is back within 0.01.
    """
    settings = Training(
        epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, kl_weight=kl_weight, seed=seed
    )
    spec = check_setup(devices.load(device), Hardware() if hardware is None else hardware, "exact")
    task, data = _problem(network, x, y, task, validation)
    network = copied(network)
    start = Trained(network, settings, maximise_elbo(network, task, data, settings.replace(epochs=0)))
    return fine_tuned(start, settings, spec, lambda copy, own: maximise_elbo(copy, task, data, own)).network


def _check_origin(path: Path, origin: dict[str, str | None], epochs: int) -> None:
    """The file is the user's, so one of another training is refused, and not replaced. A run that has epochs left may
    start from other weights, as an unseeded script's do."""
    _, record = load_checkpoint(path)
    if not (stored := record.get("origin")):
        return
    epochs_done = record["history"][-1]["epoch"]
    is_same_network = origin["network"] is not None and stored["network"] == origin["network"]
    is_comparable = stored["product"] == origin["product"]  # a digest follows the product's classes
    differences = {
        "other data": stored["data"] != origin["data"],
        "other settings": stored["settings"] != origin["settings"] or epochs_done > epochs,
        "what may be another network or task": epochs_done == epochs and is_comparable and not is_same_network,
    }
    if found := [name for name, differs in differences.items() if differs]:
        raise InputError(f"{path}: it holds a training with {found[0]}; delete it, or give another `checkpoint`")


def _with_own_noise(network: nn.Module, seed: int) -> nn.Module:
    """Members of an ensemble that are trained from one network then draw independently."""
    network = copied(network)
    for weight_map in find(network, MeanFieldMap):
        weight_map.generator.manual_seed(derive(seed, "training", weight_map.sampler.key()))
    return network


def with_a_tenth_held_out(examples: Examples) -> tuple[Examples, Examples]:
    mixed = examples.sample(len(examples), seed=0)
    return mixed[len(mixed) // 10 :], mixed[: len(mixed) // 10]


def _problem(
    network: nn.Module, x: Inputs, y: object, task: Task | str | None, validation: object
) -> tuple[Task, TrainingData]:
    if not learned_layers(network):
        raise InputError("the network has no Bayesian layers; make it with to_bayesian()")
    known = as_data(network, x, y)
    found = task_for(network, known, task)
    held_out: Data
    if validation is not None:
        held_out = as_labelled(network, validation, "validation")
    elif not isinstance(known, Examples):
        held_out = known.sample(_CHECKED_OF_A_LOADER, seed=0)
    elif len(known) >= 20:
        known, held_out = with_a_tenth_held_out(known)
    else:
        raise InputError(f"{len(known)} examples are too few to hold out a tenth; pass `validation`")
    if found is None or (
        found.needs_targets and any(first_example(each).targets is None for each in (known, held_out))
    ):
        raise InputError("training needs targets: pass y, and `validation` as (x, y), or DataLoaders of such pairs")
    return found, TrainingData(known, held_out)
