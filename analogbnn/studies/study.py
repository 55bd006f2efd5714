"""The study: put a network on a chip, and compare the two."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, TypeVar

from torch import nn

import devices
from analogbnn.analyses.analysis import StudyOptions
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Subject
from analogbnn.comparing.testbench import Testbench
from analogbnn.deployment.chip_layers import options_of, setup_of
from analogbnn.deployment.pulsed_map import PulsedMap, in_software, settled
from analogbnn.nn.batches import Inputs
from analogbnn.nn.conversion.selection import Choices, names_of
from analogbnn.nn.network import find
from analogbnn.progress import Progress, silent
from analogbnn.studies.results import (
    DeviceStudies,
    Study,
)
from analogbnn.studies.study_run import run_study
from analogbnn.tasks.metrics import Metrics, checked_metrics
from analogbnn.tasks.task import Task
from crossbar import Hardware
from crossbar.array import check_setup
from devices import Device
from devices.errors import InputError

DeviceLike = Device | str | PathLike[str]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _checked_beside_a_chip(function: _Function) -> _Function:
    """Only the call shows whether an argument that has its default's value was passed."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        given = inspect.signature(function).bind(*arguments, **keywords).arguments
        if find(given["network"], PulsedMap):  # it is its own chip, and is compared with the weights that it holds
            given = {"chip": given["network"], **given, "network": in_software(given["network"])}
        if given.get("chip") is not None:
            given["chip"] = settled(given["chip"])
            check_beside_a_chip(given["chip"], given)
        return function(**given)

    return call  # type: ignore[return-value]


@_checked_beside_a_chip
def study(
    network: nn.Module,
    x: Inputs,
    y: object = None,
    device: DeviceLike | Sequence[DeviceLike] = "mtj",
    hardware: Hardware | str | PathLike[str] | None = None,
    calibration: Inputs | None = None,
    task: Task | str | None = None,
    *,
    samples: int | None = None,
    inputs: int = 250,
    seed: int = 0,
    engine: str = "exact",
    layers: Choices = None,
    optimise: bool = True,
    distil: bool = False,
    write_verify: bool = False,
    recalibrate: bool = False,
    ideal: bool = False,
    budget: bool = False,
    chips: int = 1,
    ages: Sequence[float] = (),
    shifted: Inputs | None = None,
    unconstrained: nn.Module | None = None,
    progress: Progress | None = None,
    chip: nn.Module | None = None,
    metrics: Metrics | None = None,
    level: str | None = None,
    tolerance: Mapping[str, float] | None = None,
    full: bool = False,
) -> Study | DeviceStudies:
    """Does a trained network give the same distribution on arrays of `device`, and if not, why?

    Scores take all of (x, y), and distances take `samples` draws for each of `inputs` of them: by default, as many as
    the verdict needs. `calibration` holds typical inputs, by default up to half of x. `task` is by default a
    classification for integer targets, and else a regression. `optimise`, `distil` and `write_verify` set the mapping.
    `budget` simulates each non-ideality and layer, to check the error budget, and `chips` programs that many, for their
    yield. `ages`, in seconds, follow the one chip through its life.
    With `ideal` there is only the device's noise shape. `shifted` holds out-of-distribution inputs, and
    `unconstrained` is the network before hardware-aware training. `progress` is called with (what is being done, steps
    done, all steps). A `chip` that is mapped already brings its own device, hardware, layers and mapping, and
    `recalibrate` fits its columns again. `metrics` are further scores, by name: functions of (outputs, targets).

    `level` is the verdict that the report leads with, and the only one that sampling goes on for: "outputs",
    "predictive" or "decisions". `tolerance` gives scores, by name, the largest change that still passes.
    A costly network's study leaves out what only stands beside the verdict, unless it is `full`.

    The result has the frames `scores`, `distances` and `layers`, and the dict `summary`.
    A list of devices compares them.
    """
    if chip is not None:
        device, hardware = setup_of(chip)
    several = isinstance(device, list | tuple)
    cards = [*map(devices.load, device)] if isinstance(device, list | tuple) else [devices.load(device)]
    if not cards:
        raise InputError("`device` is an empty list")
    find(network, nn.Module)
    sampling = Sampling(
        engine=engine,
        samples=samples,
        inputs=inputs,
        full=full,
        optimise=optimise,
        distil=distil,
        write_verify=write_verify,
        recalibrate=recalibrate,
        analog=names_of(network, layers),
        seed=seed,
    )
    analyses = StudyOptions.model_validate(
        {"budget": budget, "chips": chips, "ages": tuple(ages), "level": level, "tolerance": tolerance or {}}
    )
    circuit = hardware_from(hardware, ideal)
    check_study(cards, circuit, sampling, analyses, unconstrained is not None)
    subject = Subject.of_arguments(network, x, y, calibration, task, shifted, unconstrained)
    if chip is not None:
        subject = subject.with_chip(chip, recalibrate, bool(ages))
        sampling = sampling.for_chip(network, subject.chip or chip)
    subject = replace(subject, metrics=checked_metrics(metrics))
    bench = Testbench(subject, sampling, progress or silent, analyses.level, scores_all=bool(tolerance))
    found = tuple(run_study(bench, card, circuit, analyses) for card in cards)
    return DeviceStudies(found) if several else found[0]


def check_beside_a_chip(chip: nn.Module, given: Mapping[str, Any]) -> None:
    """Refuse each of the given settings that the chip has already, unless it has that very value."""
    device, hardware = setup_of(chip)
    own: dict[str, Any] = {
        "device": device,
        "hardware": hardware,
        **options_of(chip).model_dump(exclude={"analog", "seed"}),
        "ideal": False,
        **dict.fromkeys(["layers", "analog", "copies", "age", "temperature"]),
    }
    for name in (name for name in own if given.get(name) is not None):
        value = given[name]
        if name == "device":
            cards = [*map(devices.load, value)] if isinstance(value, list | tuple) else [devices.load(value)]
            value = cards[0] if len(cards) == 1 else cards
        if value != own[name] and not (name == "recalibrate" and value):
            raise InputError(f"`chip` is mapped already, and has its own `{name}`; leave that out, or deploy anew")


def hardware_from(given: Hardware | str | PathLike[str] | None, ideal: bool) -> Hardware | None:
    """None for the ideal device alone."""
    if ideal and given is not None:
        raise InputError("`ideal` leaves out all hardware, so it cannot go with `hardware`")
    if isinstance(given, str | PathLike):
        return Hardware.from_file(given)
    return Hardware() if given is None and not ideal else given


def check_study(
    cards: Sequence[Device], hardware: Hardware | None, sampling: Sampling, analyses: StudyOptions, mitigated: bool
) -> None:
    """Refuse now what would fail after the sampling, or the training."""
    if hardware is None and (
        analyses.budget
        or analyses.chips > 1
        or analyses.ages
        or mitigated
        or sampling.recalibrate
        or sampling.distil
        or sampling.write_verify
    ):
        raise InputError("`ideal` leaves no hardware for `budget`, `chips`, `ages`, calibration, mapping or training")
    if hardware and hardware.copies and mitigated:
        raise InputError("hardware-aware training is for a device's read noise, so it cannot go with `copies`")
    for card in cards:
        check_setup(card, Hardware.ideal() if hardware is None else hardware, sampling.engine)
        if hardware and analyses.ages:
            check_setup(card, hardware.replace(age=max(analyses.ages)), sampling.engine)
