"""`solve`: the jobs that it is made of, and putting their results together."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn

import devices
from analogbnn.deployment.cost import Cost
from analogbnn.deployment.defaults import prediction_samples
from analogbnn.nn.batches import Inputs
from analogbnn.nn.conversion.selection import Choices, names_of
from analogbnn.progress import Progress, silent
from analogbnn.stats.checks import SURE_SHARE
from analogbnn.studies.grids.runner import Workers, check_any_finished, run_points
from analogbnn.studies.solving.design import DesignSearch
from analogbnn.studies.solving.goal import Goal
from analogbnn.studies.solving.prediction_samples import counts_to_try, samples_needed
from analogbnn.studies.solving.quantities import QUANTITIES, ideal_setup
from analogbnn.studies.solving.sheet import limit_alone, limits_together, loads_alone, requirements
from analogbnn.studies.solving.solution import Solution, circuit_settings
from analogbnn.studies.solving.trials import TRYING, Trials
from analogbnn.studies.study import DeviceLike, hardware_from
from analogbnn.studies.subject import Subject
from analogbnn.studies.testbench import Sampling
from analogbnn.tasks.task import Task
from crossbar import Hardware
from crossbar.array import check_setup
from crossbar.nonidealities import Setup, active_anywhere
from crossbar.nonidealities.drift import life
from crossbar.nonidealities.noise_shape import NoiseShape
from crossbar.nonidealities.read_correlation import ReadCorrelation
from crossbar.programming.spec import specify
from devices import Device
from devices.errors import InputError
from devices.files import as_path
from devices.settings import Settings

_THRESHOLDS = (SURE_SHARE, SURE_SHARE / 2, SURE_SHARE / 4)  # after a confirmation that fails, the next
_FEWEST_EXAMPLES = 20
_NOT_IN_A_TRIAL = NoiseShape, ReadCorrelation


class Job(Settings):
    """`part` is "design", "others" or a quantity's name. `content` is a hash of the network, its task and its data."""

    part: str
    content: str
    sampling: Sampling
    goal: Goal
    device: Device
    hardware: Hardware


def solve(
    network: nn.Module,
    x: Inputs,
    y: object = None,
    device: DeviceLike = "mtj",
    hardware: Hardware | str | PathLike[str] | None = None,
    calibration: Inputs | None = None,
    task: Task | str | None = None,
    *,
    minimise: str = "energy",
    level: str = "outputs",
    chip_yield: float | None = None,
    keep: str | tuple[str, ...] | list[str] = (),
    budget: bool = False,
    layers: Choices = None,
    folder: str | PathLike[str] | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **sampling: Any,
) -> Solution:
    """What must `device` meet for this network, and which circuit keeps the network at the least cost?

    `minimise` is "energy", "area" or "latency". `level` is the verdict that must hold, on the share `chip_yield` of
    chips. `hardware` has all that is not searched, and the settings that `keep` names. Half of x is for the search, and
    half for confirming what it finds. The other keywords are `samples`, `inputs`, `seed`, `engine` and those of the
    mapping, as for `study`; `folder`, `workers` and `scheduler` are as for `sweep`.

    The result has `requirements`, a frame; and `hardware` and `cost`, which are None if no circuit works.
    """
    goal = Goal.model_validate(
        {"minimise": minimise, "level": level, "chip_yield": chip_yield, "keep": keep, "budget": budget}
    )
    card, circuit = devices.load(device), hardware_from(hardware, ideal=False)
    settings = Sampling(**sampling, analog=names_of(network, layers))
    assert circuit is not None
    check_solve(card, circuit, settings, goal)
    subject = Subject.of_arguments(network, x, y, calibration, task)
    place = None if folder is None else as_path(folder) / "points"
    pool = Workers(scheduler=scheduler, workers=workers)
    return run_solve(subject, None, card, circuit, settings, goal, place, pool, progress or silent)


def check_solve(device: Device, hardware: Hardware, sampling: Sampling, goal: Goal) -> None:
    """Refuse now what would fail after the training."""
    check_setup(device, hardware, sampling.engine)
    for name in ("dac_bits", "adc_bits"):
        if (name in goal.keep and not getattr(hardware, name)) or any(
            not own.get(name, 1) for own in hardware.layers.values()
        ):
            raise InputError(f"a converter that is off has no cost, so {name} cannot stay off")


def run_solve(
    subject: Subject,
    rebuild: Callable[[], Subject] | None,
    device: Device,
    hardware: Hardware,
    sampling: Sampling,
    goal: Goal,
    folder: Path | None,
    workers: Workers,
    progress: Progress = silent,
) -> Solution:
    """Other processes call `rebuild` for the subject; without it they are sent the subject."""
    if len(subject.test) < _FEWEST_EXAMPLES:
        raise InputError(f"a search and its confirmation need at least {_FEWEST_EXAMPLES} test examples")
    trials = Trials(subject, sampling, goal, folder, progress)
    _check_level(trials)
    given = hardware
    if "samples" in goal.keep:
        hardware = _with_samples(given, prediction_samples(given, trials.bench.is_stochastic))
    else:
        hardware = _with_samples(given, samples_needed(trials.bench, goal.level))
    spec = specify(device, hardware)
    content = trials.content if folder else ""
    parts = "design", *QUANTITIES, "others"
    jobs = [
        Job(part=part, content=content, sampling=sampling, goal=goal, device=device, hardware=hardware)
        for part in parts
    ]
    if workers.processes == 1 and not workers.scheduler:
        work = partial(_do, trials)
    else:  # a Dask worker may not see the folder
        work = partial(_do_elsewhere, rebuild or subject, None if workers.scheduler else folder)
    outcomes = run_points(work, jobs, folder, workers, lambda _, *count: progress("The design and the limits", *count))
    for outcome in outcomes:
        check_any_finished([outcome], "")
    found = {part: outcome["result"] for part, outcome in zip(parts, outcomes, strict=True)}
    design, alone = found["design"], {name: found[name] for name in QUANTITIES}
    progress("The limits that hold together", 0, 1)
    before, together = trials.count, limits_together(trials, spec, alone)
    progress("The limits that hold together", 1, 1)
    progress(TRYING, 1, 1)
    chosen, confirmation = design["hardware"] and Hardware.model_validate(design["hardware"]), design["confirmation"]
    cautions = [*subject.provenance.cautions, *(confirmation or together["confirmation"] or {}).get("warnings", ())]
    if subject.calibration is None and subject.train is None:
        cautions.append("The chips were calibrated on the test inputs, which flatters them. Pass `calibration`.")
    return Solution(
        name=subject.provenance.name,
        device=device,
        given=given,
        goal=goal,
        sampling=sampling,
        sheet=requirements(trials, spec, alone, together["limits"], found["others"]["loads"]),
        together=together["confirmation"],
        life=life(spec),
        margin=design["margin"],
        hardware=chosen,
        cost=Cost(**confirmation["cost"]) if chosen else None,
        confirmation=confirmation,
        causes=design["causes"],
        tried=design["tried"],
        trials=sum(each["trials"] for each in found.values()) + trials.count - before,
        warnings=cautions,
    )


def _check_level(trials: Trials) -> None:
    bench, level = trials.bench, trials.goal.level
    if level == "outputs":
        return
    if bench.task is None or (level == "decisions" and not bench.task.error_check):
        lacks = "there is no task; pass y or `task`" if bench.task is None else "this task makes none"
        raise InputError(f"`level={level}` cannot be judged: {lacks}")


def _do_elsewhere(subject: Subject | Callable[[], Subject], folder: Path | None, job: Job) -> dict[str, Any]:
    return _do(Trials(subject() if callable(subject) else subject, job.sampling, job.goal, folder), job)


def _do(trials: Trials, job: Job) -> dict[str, Any]:
    before, setup = trials.count, Setup(job.device, job.hardware)
    if job.part == "design":
        found = _design(trials, *setup)
    elif job.part == "others":
        found = {"loads": loads_alone(trials, setup, [kind for kind in active_anywhere(*setup) if kind.of_the_card])}
    else:
        found = limit_alone(trials, specify(*setup), job.part)
    return found | {"trials": trials.count - before}


def _with_samples(hardware: Hardware, samples: int) -> Hardware:
    return hardware.replace(cost=hardware.cost.replace(samples=samples))


def _design(trials: Trials, device: Device, hardware: Hardware) -> dict[str, Any]:
    """With the fewest samples at which a circuit works."""
    goal = trials.goal
    least = hardware.cost.samples or 1
    tried = []
    for samples in [least] if "samples" in goal.keep else counts_to_try(least, goal.level):
        search = DesignSearch(trials, device, _with_samples(hardware, samples))
        design, confirmation = _confirmed_design(search)
        tried += [
            circuit_settings(circuit)
            | {name: getattr(search.cost(circuit), name) for name in ("energy", "area", "latency")}
            | {"distance": trial.distance, "load": trial.load, "samples": samples}
            for circuit, trial in search.tried.items()
        ]
        if confirmation and _holds(confirmation, SURE_SHARE):
            break
    works = confirmation is not None and confirmation["verdict"] != "different"
    causes = {}
    if goal.budget or not works:
        setup = Setup(
            device, design if design and works else min(search.tried, key=lambda each: search.tried[each].load)
        )
        causes = loads_alone(trials, setup, [kind for kind in active_anywhere(*setup) if kind not in _NOT_IN_A_TRIAL])
    if confirmation and not works:  # a trial has Gaussian noise and independent reads, and passed
        causes[NoiseShape.name] = trials.confirm(*ideal_setup(specify(device, search.given)), 0)["load"]
        if confirmation["correlated_reads"] is not None:
            causes[ReadCorrelation.name] = confirmation["correlated_reads"]
    return {
        "hardware": design.model_dump(mode="json") if design and works else None,
        "confirmation": confirmation,
        "causes": dict(sorted(causes.items(), key=lambda item: -item[1])),
        "tried": tried,
        "margin": next(iter(search.tried.values())).margin,
    }


def _confirmed_design(search: DesignSearch) -> tuple[Hardware | None, dict[str, Any] | None]:
    """A design whose confirmation fails gives way to one with more room. One that stays inconclusive is kept."""
    design, confirmation = None, None
    for attempt, threshold in enumerate(_THRESHOLDS):
        if design and search.load(design) <= threshold:
            search.rule_out(design)
        if (found := search.cheapest(threshold)) is None:
            break
        if found != design:
            design, confirmation = found, search.trials.confirm(search.device, found, attempt)
            beyond_any_circuit = (confirmation["correlated_reads"] or 0) > 1 and confirmation["verdict"] == "different"
            if _holds(confirmation, threshold) or beyond_any_circuit:
                break
    return design, confirmation


def _holds(confirmation: dict[str, Any], threshold: float) -> bool:
    """Whether it is equivalent, or lacks only evidence."""
    has_room = confirmation["verdict"] == "inconclusive" and confirmation["load"] < threshold / 2
    return confirmation["verdict"] == "equivalent" or has_room
