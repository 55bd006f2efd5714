"""What a study is of: a trained network, its task and its data. A mapping errs less on its own calibration inputs, so
the test inputs are kept out of those."""

import hashlib
import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from analogbnn.deployment.after_programming import recalibrated
from analogbnn.deployment.chip_layers import options_of
from analogbnn.deployment.defaults import calibration_size, on_some
from analogbnn.digests import digest
from analogbnn.nn.batches import Inputs, tensors_in, token_mask
from analogbnn.nn.examples import Data, Examples, Stream, first_example
from analogbnn.nn.loaders import as_data
from analogbnn.nn.outputs import about_other_outputs
from analogbnn.tasks.embeddings import Embeddings
from analogbnn.tasks.inference import task_for
from analogbnn.tasks.metrics import Metrics
from analogbnn.tasks.regression import SharedNoise
from analogbnn.tasks.task import Task
from analogbnn.training.loop import Validation
from analogbnn.training.splits import Problem, Shift
from devices.errors import InputError


@dataclass(frozen=True)
class Provenance:
    """Where a network came from, for the report. `training` holds its settings, if it was trained here."""

    name: str
    description: str
    training: dict[str, Any] | None = None
    history: list[Validation] = field(default_factory=list)
    cautions: tuple[str, ...] = ()
    train_noise: str = "gaussian"
    kl_weight: float | None = None  # that of its last training, which hardware-aware training may have lowered


@dataclass(frozen=True)
class Subject:
    """Without `calibration`, a chip is calibrated on some of `train`, or failing that on up to half of `test`.
    The two constructors take the test inputs out of the others.

    `validation` sets the likelihood's own parameters. `unconstrained` is the network before hardware-aware training.
    `chip` is mapped already. If it `is_cached`, its mappings are kept on disk. A task that is only inferred from the
    targets has no say in the mapping, so that the chip is the one that `deploy` gives.
    """

    network: nn.Module
    task: Task | None
    test: Data
    provenance: Provenance
    calibration: Data | None = None
    train: Examples | None = None
    validation: Examples | None = None
    shifted: Shift | Data | None = None
    unconstrained: nn.Module | None = None
    chip: nn.Module | None = None
    is_cached: bool = False
    metrics: Metrics = field(default_factory=dict)
    task_is_inferred: bool = False

    @classmethod
    def of_problem(cls, network: nn.Module, problem: Problem, provenance: Provenance | None = None) -> "Subject":
        task, data = problem
        provenance = provenance or Provenance(type(network).__name__, "")
        typical = without_test_inputs(data.train, data.test)
        train = data.train if typical else None
        calibration = None if typical is data.train else typical and _enough_of(typical)
        is_apart = without_test_inputs(data.validation, data.test) is not None
        validation = data.validation if is_apart else data.test
        return cls(network, task, data.test, provenance, calibration, train, validation, data.shift)

    @classmethod
    def of_arguments(
        cls,
        network: nn.Module,
        x: Inputs,
        y: object,
        calibration: Inputs | None,
        task: Task | str | None,
        shifted: Inputs | None = None,
        unconstrained: nn.Module | None = None,
    ) -> "Subject":
        """From the arguments of a Python call."""
        test = as_data(network, x, y)
        output = on_some(network, next(test.parts()))
        typical, unusual = (
            None if given is None else as_data(network, given, name=name)
            for name, given in (("calibration", calibration), ("shifted", shifted))
        )
        typical = typical and without_test_inputs(typical, test)
        is_inferred, task = task is None, task_for(network, test, task)
        example = first_example(test)
        if unusual is not None and not (task and task.uncertainty_measure and example.targets is not None):
            raise InputError("`shifted` needs y, and a classification or a regression")
        cautions = [None if isinstance(task, Embeddings) else about_other_outputs(output)]
        if isinstance(task, SharedNoise):
            task = task.fitted(network, test)
            cautions.append("The network gives no noise levels, so each target's is its RMS error on x, in software.")
        name = type(network).__name__
        provenance = Provenance(name, f"A {name}, studied as it was given.", cautions=tuple(filter(None, cautions)))
        return cls(
            network,
            task,
            test,
            provenance,
            typical,
            shifted=unusual,
            unconstrained=unconstrained,
            task_is_inferred=is_inferred,
        )

    @property
    def calibrates_on_test(self) -> bool:
        return self.calibration is None and self.train is None

    def with_calibration(self) -> "Subject":
        """A mapping errs less on its own calibration inputs, ten times less on a few dozen. So where there are no
        others, up to half of the test set calibrates the chip, and the rest judges it."""
        if self.calibration is not None:
            return self
        if self.train is not None:
            return replace(self, calibration=_enough_of(self.train))
        size = min(len(self.test) // 2, calibration_size(first_example(self.test).inputs, from_the_test_set=True))
        if not size:
            return replace(self, calibration=self.test)
        return replace(self, calibration=self.test.sample(size, 0), test=self.test.sample(len(self.test), 0, skip=size))

    def with_chip(self, chip: nn.Module, recalibrate: bool, will_be_recalibrated: bool) -> "Subject":
        """One that is mapped already. Inputs that recalibrate it must not judge it."""
        recalibrate = recalibrate and not options_of(chip).recalibrate
        subject = self.with_calibration() if recalibrate or will_be_recalibrated else self
        return replace(subject, chip=recalibrated(chip, subject.calibration) if recalibrate else chip)

    def digest(self) -> str | None:
        """Of the network, the task, the metrics and the data. None if a change might not show in it."""
        sets = self.test, self.calibration, self.train, self.validation
        parts = itertools.chain.from_iterable(itertools.chain(data.parts() if data else (), [None]) for data in sets)
        return digest(itertools.chain([self.network, self.task, self.metrics, self.task_is_inferred], parts))


def _enough_of(typical: Data) -> Data:
    return typical.sample(calibration_size(first_example(typical).inputs, from_the_test_set=False), seed=0)


def without_test_inputs(typical: Data, test: Data) -> Data | None:
    """None unless most of them are left."""
    tested = {key for part in test.parts() for key in _keys(part)}

    def places_of_others(part: Examples) -> torch.Tensor:
        return torch.tensor([key not in tested for key in _keys(part)]).nonzero()[:, 0]

    left = sum(len(places_of_others(part)) for part in typical.parts())
    if left == len(typical):
        return typical
    if 2 * left <= len(typical):
        return None
    if isinstance(typical, Examples):
        return typical[places_of_others(typical)]
    return Stream(lambda seed: (part[kept] for part in typical.parts(seed) if len(kept := places_of_others(part))))


def _keys(part: Examples) -> list[bytes]:
    """One for each input, whatever its type and its padding."""
    mask = token_mask(part.inputs)
    digests = [hashlib.sha256() for _ in range(len(part))]
    for values in tensors_in(part.inputs):
        is_by_token = mask is not None and values.shape[:2] == mask.shape
        for number, row in enumerate(values.detach().cpu()):
            tokens = row[mask[number].cpu()] if mask is not None and is_by_token else row
            digests[number].update(tokens.to(torch.float32).numpy().tobytes())
    return [digest.digest() for digest in digests]
