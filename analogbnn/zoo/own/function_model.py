"""The user's own network and data, from a function of theirs. docs/own-networks.md says what it returns."""

import inspect
import warnings
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch import nn

from analogbnn.nn.batches import Inputs, as_inputs, beside, call, count, take, tensors_in
from analogbnn.nn.conversion.convert import copied
from analogbnn.nn.conversion.kinds.bayesian_torch import weight_name
from analogbnn.nn.examples import Examples
from analogbnn.nn.network import learned_layers
from analogbnn.nn.outputs import about_other_outputs, output_of
from analogbnn.nn.randomness import forked_torch_generator, sampling
from analogbnn.tasks.classification import Classification
from analogbnn.tasks.inference import task_for
from analogbnn.tasks.regression import Regression
from analogbnn.training.loop import Training
from analogbnn.training.splits import Problem, Shift, Splits
from analogbnn.training.train import with_a_tenth_held_out
from analogbnn.zoo.model import Model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.own.users_code import imported_module, users_code
from analogbnn.zoo.trained_models import without_training_set
from crossbar.torch_modes import at_least_single
from devices.errors import InputError, mistakes_in
from devices.settings import unknown

_NEEDED = ["model", "test"]
_TRAINING = {"epochs": 10, "batch_size": 128, "learning_rate": 1e-3, "kl_weight": 0.1}
_KEYS = [*_NEEDED, "train", "validation", "shifted", "task", "std", "prior_std", *_TRAINING]


def make(name: str, options: Options) -> Model:
    with mistakes_in(name):
        return _model(name, _call(name, options.data), options.posterior)


def _call(name: str, data: Path | None) -> Any:
    """What the function returns."""
    module, _, attribute = name.rpartition(":")
    with forked_torch_generator(0):
        imported = imported_module(module)
        with users_code("importing it"):
            function = attrgetter(attribute)(imported)
        if not callable(function) or isinstance(function, nn.Module):
            raise InputError("it must be a function that returns a dict of model, train, test")
        if data is not None and not inspect.signature(function).parameters:
            raise InputError("it takes no argument, so it has no use for `data`")
        with users_code("calling it"):
            return function() if data is None else function(data)


def _model(name: str, given: Any, posterior: str | None) -> Model:
    if not isinstance(given, Mapping) or not given.keys() >= {*_NEEDED} or not isinstance(given["model"], nn.Module):
        raise InputError(
            'it must return {"model": a torch module, "train": (inputs, targets), "test": (inputs, targets)}; '
            'a finished network needs no "train"'
        )
    if strange := [key for key in given if key not in _KEYS]:
        raise InputError(unknown("key", strange[0], _KEYS))
    network = given["model"].cpu()
    problem = _problem(network, _splits(given, network, posterior), given.get("task"))
    first = problem.data.train[:8].inputs
    # A network that is Bayesian already has been trained.
    trained = learned_layers(network) or any(map(weight_name, network.modules()))
    finished = trained or posterior or "train" not in given
    settings = _TRAINING | ({"epochs": 0} if finished else {}) | {key: given[key] for key in _TRAINING if key in given}
    if settings["epochs"] and "train" not in given:
        raise InputError('it gives "epochs", and no "train" to train on')
    if posterior and given.get("epochs"):
        settings["epochs"] = 0
        warnings.warn(
            f'with a `posterior` the network of {name} counts as finished, so its "epochs" are not run; '
            "to train it first, pass `epochs`",
            stacklevel=2,
        )
    with sampling(network, 0):
        caution = about_other_outputs(call(network, beside(network, first, copy=True)))
    return Model(
        name=name,
        description=f"The network and data of {name}.",
        load=lambda _: problem,
        build=lambda: copied(network),
        training=Training.model_validate(settings),
        initial_std=given.get("std", 0.01),
        prior_std=given.get("prior_std", 1.0),
        pretrained=True,
        posterior=None if trained or "train" in given else "none",
        caution=caution,
    )


def _splits(given: Mapping[str, Any], network: nn.Module, posterior: str | None) -> Splits:
    """Without a validation set, a tenth of the training set is held out."""
    parts = {part: _examples(given[part], part, network) for part in ("train", "validation", "test") if part in given}
    shift = None
    if "shifted" in given:
        others = _in_memory(given["shifted"], "shifted", network)
        shift = Shift("the function's shifted inputs", lambda test, _: take(others, slice(count(test))))
    if "train" not in parts:
        return without_training_set(parts["test"], parts.get("validation"), posterior, shift)
    train, validation = (
        (parts["train"], parts["validation"]) if "validation" in parts else with_a_tenth_held_out(parts["train"])
    )
    return Splits(train, validation, parts["test"], shift=shift)


def _examples(given: Any, part: str, network: nn.Module) -> Examples:
    if isinstance(given, torch.utils.data.DataLoader):
        given = given.dataset
    if isinstance(given, torch.utils.data.Dataset):
        with users_code(f"reading {part}"), forked_torch_generator(0):
            given = torch.utils.data.default_collate(list(given))  # type: ignore[call-overload]
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError(f"{part} must be a pair (inputs, targets), or a Dataset of such pairs")
    inputs, targets = (_in_memory(each, part, network) for each in given)
    if not isinstance(targets, torch.Tensor):
        raise InputError(f"the targets of {part} must be one tensor or array")
    if count(inputs) != len(targets):
        raise InputError(f"{part} has {count(inputs):,} inputs and {len(targets):,} targets")
    return Examples(inputs, targets)


def _in_memory(given: Any, part: str, network: nn.Module) -> Inputs:
    inputs = beside(network, as_inputs(given, network, part, cast=True))
    if not all(each.isfinite().all() for each in tensors_in(inputs)):
        raise InputError(f"{part} must hold no NaN or infinite values")
    return inputs


def _problem(network: nn.Module, data: Splits, kind: Any) -> Problem:
    with users_code("running the model"), sampling(network, 0):
        for part in (data.train, data.validation, data.test):
            outputs = output_of(network, beside(network, part[:8].inputs, copy=True))
    task = task_for(network, data.train, kind)
    assert task is not None
    for part in (data.validation, data.test):
        task_for(network, part, task)

    def cast(part: Examples) -> Examples:
        if isinstance(task, Classification):
            return Examples(part.inputs, part.targets.reshape(len(part), -1).squeeze(1).long())
        if isinstance(task, Regression):
            return Examples(part.inputs, part.targets.to(at_least_single(outputs).dtype))
        return part

    shift = data.shift if task.uncertainty_measure else None
    test = cast(data.test)
    return Problem(
        task, Splits(test if data.train is data.test else cast(data.train), cast(data.validation), test, shift=shift)
    )
