"""From the options of deploy, solve and export to trained networks on their testbenches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

import devices
from analogbnn.analyses.analysis import StudyOptions
from analogbnn.cli import terminal
from analogbnn.comparing.duration import study_seconds
from analogbnn.comparing.subject import Subject
from analogbnn.comparing.testbench import Testbench
from analogbnn.deployment.after_programming import aged
from analogbnn.deployment.chip_layers import setup_of
from analogbnn.deployment.defaults import calibration_size, prediction_samples
from analogbnn.deployment.workload import software_workload
from analogbnn.exchange.chip_file import load_chip
from analogbnn.exchange.conductance_files import measured
from analogbnn.exchange.sweep_file import subject_named
from analogbnn.progress import Progress
from analogbnn.studies.study import check_beside_a_chip, check_study, hardware_from
from analogbnn.training.splits import Problem
from analogbnn.zoo.catalogue import content_of, find_model
from analogbnn.zoo.model_options import Options
from analogbnn.zoo.own.users_code import named_metrics
from analogbnn.zoo.trained_models import check_run, laplace_examples, trained_subject
from crossbar import Hardware
from crossbar.engines.kernel import gpu_kernels
from crossbar.hardware import SolvedFor
from crossbar.programming.spec import Spec, specify
from devices import Device
from devices.errors import InputError
from devices.reading.units import in_seconds
from devices.settings import unknown

_TRAIN_NOISES = ["gaussian", "device"]
_TO_ESTIMATE = 4  # examples


class ChipRun:
    """Making one checks the options. `hardware` is None for the ideal device alone."""

    def __init__(self, given: dict[str, Any], typed: dict[str, Any], follows_a_life: bool = False) -> None:
        """`typed` holds the options that the user typed, of which a stored chip refuses those that it has already."""
        self.place = _compute_place(given["compute"])
        self.hardware = hardware_from(given["hardware"], given["ideal"])
        self.cards = [*map(devices.load, dict.fromkeys(given["device"]))]
        self.name = given["model"]
        self.options = Options.among(given)
        self.data = given["data"]
        self.model = find_model(self.name, self.options)
        if given["hardware"] and not given.get("chip"):
            self._check_the_defaults_against(given["hardware"], typed)
        ages = [in_seconds(age) for age in given["age"] or ()]
        if len(ages) > 1 and not follows_a_life:
            raise InputError("only deploy takes --age several times")
        age = ages[0] if len(ages) == 1 else None
        self.chip = self._stored_chip(given, typed, age)
        if self.chip is not None:
            card, self.hardware = setup_of(self.chip)
            self.cards = [card]
        self.metrics = named_metrics(given.get("metric") or ())
        changes = {name: given.get(name) for name in ("temperature", "copies")} | {"age": age}
        if changes := {name: value for name, value in changes.items() if value is not None}:
            if self.hardware is None:
                raise InputError(f"--ideal leaves out all hardware, so it cannot go with --{next(iter(changes))}")
            self.hardware = self.hardware.replace(**changes)
        self.sampling = self.model.sampling_with(given)
        self.analyses = StudyOptions.among(
            given | {"ages": ages if len(ages) > 1 else (), "tolerance": _tolerances(given.get("tolerance") or ())}
        )
        self.training = self.model.training_with(given)
        self.for_device = given["train_for_device"]
        self.noise = given["train_noise"].strip().lower()
        if self.noise not in _TRAIN_NOISES:
            raise InputError(unknown("--train-noise", self.noise, _TRAIN_NOISES))
        model_file = given["model"].rpartition(":")[0]
        self.inputs = [
            given["hardware"],
            self.data,
            given.get("chip"),
            model_file,
            given["posterior"],
            given["calibration"],
            *given["device"],
        ]
        check_study(self.cards, self.hardware, self.sampling, self.analyses, self.for_device)

    def benches(self, progress: Progress, what: str = "The study") -> Iterator[tuple[Testbench, Device]]:
        """Each device with its network. They share one, unless the training knows the device."""
        progress("Loading the data", 0, 1)
        problem = self.model.load(self.data)
        bench = None
        level, tolerance = self.analyses.level, self.analyses.tolerance
        progress("Loading the data", 1, 1)
        specs = [specify(card, self.hardware) for card in self.cards if self.hardware]
        check_run(self.model, problem, self.sampling, specs)
        if self.model.posterior and self.model.pretrained:
            self._say_how_long(problem, what)
        for card in self.cards:
            noise, within = self._training_for(card)
            if bench is None or noise or within:
                subject = trained_subject(self.model, problem, self.training, progress, noise, within, self.place)
                subject = replace(subject, metrics=self.metrics, is_cached=True)
                if self.chip is not None:
                    later = self.sampling.recalibrate, bool(self.analyses.ages)
                    subject = subject.with_chip(self.chip.to(self.place), *later)
                chip = subject.chip
                sampling = self.sampling if chip is None else self.sampling.for_chip(subject.network, chip)
                bench = Testbench(subject, sampling, progress, level, scores_all=bool(tolerance))
            yield bench, card

    def rebuilder(self, card: Device) -> Callable[[], Subject]:
        """What another process calls for the same subject."""
        options = self.options.replace(data=self.data and self.data.resolve())
        content = content_of(self.name, options.replace(rank=None, start=None))
        return partial(subject_named, self.name, options, content, self.training, *self._training_for(card))

    def _check_the_defaults_against(self, file: Path, typed: dict[str, Any]) -> None:
        """A default must not take the place of the model or the device that a design is for."""
        solved_for = SolvedFor.in_file(file)
        for option, default in (("device", self.cards[0].name), ("model", self.model.name)):
            name = getattr(solved_for, option)
            if option not in typed and name not in (None, default):
                raise InputError(
                    f"{file} is a design for the {option} {name!r}, and without --{option} this would take {default}; "
                    f"give the --{option} that solve had"
                )

    def _stored_chip(self, given: dict[str, Any], typed: dict[str, Any], age: float | None) -> nn.Module | None:
        if not given.get("chip"):
            if given.get("measured"):
                raise InputError("--measured needs --chip, the chip.h5 of the export that was programmed")
            return None
        chip = load_chip(given["chip"], self.model.build())
        later = ["age", *["temperature"] * bool(age is not None)]
        check_beside_a_chip(chip, {name: value for name, value in typed.items() if name not in later})
        if given.get("measured"):
            chip = measured(chip, given["measured"])
        return chip if age is None else aged(chip, age, given["temperature"])

    def _training_for(self, card: Device) -> tuple[Device | None, Spec | None]:
        within = specify(card, self.hardware) if self.for_device and self.hardware else None
        return card if self.noise == "device" else None, within

    def _say_how_long(self, problem: Problem, what: str) -> None:
        model, data = self.model, problem.data
        is_test = data.train is data.test
        calibration = min(len(data.train) // (2 if is_test else 1), calibration_size(data.test[:1].inputs, is_test))
        laplace = laplace_examples(data.validation) if model.posterior == "laplace" else 0
        is_bayesian = model.posterior != "none"
        samples = prediction_samples(self.hardware, is_bayesian)
        network, test = model.build(), data.test
        work = software_workload(network, test.sample(_TO_ESTIMATE, 0), problem.task, is_stochastic=False).multiply_adds
        has_side_chips = not self.sampling.saves_time(len(test) * samples * work)
        if is_bayesian and not (has_side_chips or self.analyses.level == "decisions" or self.analyses.tolerance):
            test = test[: self.sampling.most_scored]
        given = network, test, calibration, self.sampling, samples, laplace, is_bayesian
        circuit = self.hardware or Hardware.ideal()
        seconds = sum(study_seconds(*given, specify(card, circuit), has_side_chips) for card in self.cards)
        more = self.training.epochs or self.analyses.budget or self.analyses.chips > 1 or self.sampling.distil
        about = (
            "under a minute"
            if seconds < 60
            else f"about {seconds / 60:.0f} minutes"
            if seconds > 90
            else "about a minute"
        )
        terminal.errors.print(f"{what} will take {about}{', beside any training and further chips' if more else ''}.")


def _tolerances(texts: Sequence[str]) -> dict[str, float]:
    """From texts such as accuracy=1% and mae=0.1."""
    tolerances = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.rpartition("="))
        try:
            tolerances[name] = float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
        except ValueError:
            name = ""
        if not name:
            raise InputError(f"--tolerance takes SCORE=CHANGE, as in accuracy=1% or mae=0.1, not {text!r}")
    return tolerances


def _compute_place(name: str) -> str:
    kind, _, number = name.strip().lower().partition(":")
    if kind not in ("cpu", "cuda") or not (number.isdecimal() or not number):
        raise InputError(f"--compute takes cpu, cuda or cuda:NUMBER, not {name!r}; --device names the memory device")
    if kind == "cpu":
        return kind
    if int(number or 0) >= (count := torch.cuda.device_count()):
        cause = f"torch finds {count} GPUs" if torch.backends.cuda.is_built() else "this torch is built without CUDA"
        raise InputError(f"--compute {name} needs a GPU, and {cause}; leave the option out to use the processor")
    gpu_kernels()  # without Triton, fail now and not after the training
    return f"cuda:{int(number or 0)}"
