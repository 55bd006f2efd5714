"""`solve`: the jobs that it is made of, and putting their results together."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import devices
from analogbnn.comparing.comparison import Reference
from analogbnn.comparing.rounds import USUAL_SAMPLES
from analogbnn.comparing.samples import Source, tallied
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Subject
from analogbnn.comparing.testbench import Testbench
from analogbnn.deployment.defaults import prediction_samples
from analogbnn.nn.batches import Inputs
from analogbnn.nn.conversion.selection import Choices, names_of
from analogbnn.progress import Progress, silent
from analogbnn.serialising import plain, restored
from analogbnn.stats.checks import RISK_OF_EQUIVALENT, Check, Evidence, checks_of
from analogbnn.stats.tally import Terms
from analogbnn.studies.grids.runner import Workers, check_any_finished, run_points
from analogbnn.studies.solving.cheapest import FoundDesign, find_design
from analogbnn.studies.solving.goal import Goal
from analogbnn.studies.solving.limits import at_the_working_temperature
from analogbnn.studies.solving.sheet import FoundSheet, find_sheet
from analogbnn.studies.solving.solution import Solution
from analogbnn.studies.solving.trials import Trials
from analogbnn.studies.study import DeviceLike, hardware_from
from analogbnn.tasks.task import Draws, Task
from crossbar import Hardware
from crossbar.array import check_setup
from crossbar.nonidealities import Setup
from crossbar.nonidealities.drift import life
from crossbar.programming.spec import specify
from crossbar.programming.time_scales import read_spacing
from crossbar.torch_modes import with_ordinary_tensors
from devices import Device
from devices.errors import InputError
from devices.files import as_path
from devices.settings import Settings

_FEWEST_EXAMPLES = 20
# A costly network's design takes far longer than its sheet. With fewer cores, one process that has them all is as
# quick as two, in half the memory.
_CORES_FOR_TWO_PROCESSES = 4
_PARTS = {"design": find_design, "sheet": find_sheet}
_COUNTS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50)
_FOR_A_VARIANCE = 20  # sqrt(2 / 19) is within the variance's margin of a third
_SHARE_OF_THE_DECISIONS_MARGIN = 1 / 3  # the chip, which is judged against as few samples, takes its own


class SolveJob(Settings):
    """`part` is "design" or "sheet". `content` is the subject's digest."""

    part: str
    content: str | None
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

    The result has the frames `requirements` and `front`; and `hardware` and `cost`, which are None if no circuit works.
    """
    goal = Goal.model_validate(
        {"minimise": minimise, "level": level, "chip_yield": chip_yield, "keep": keep, "budget": budget}
    )
    card = devices.load(device)
    circuit = hardware_from(hardware, ideal=False)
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


@with_ordinary_tensors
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
    trials.bench.check_level(goal.level)
    samples = prediction_samples(hardware, trials.bench.is_stochastic)
    if "samples" not in goal.keep and not (hardware.copies and "copies" in goal.keep):
        reads_wait = not hardware.copies and read_spacing(device, hardware) > hardware.cost.read_time
        samples = max(samples_needed(trials.bench, goal.level, reads_wait), 2 if hardware.copies else 1)
    given = hardware
    counted = given.replace(cost=given.cost.replace(samples=samples), copies=given.copies and samples)
    working = at_the_working_temperature(device, counted)
    # Without an age, a temperature is only the sheet's.
    circuits = {"design": working if given.age else working.replace(temperature=given.temperature), "sheet": working}
    folder = trials.folder
    jobs = [
        SolveJob(part=part, content=trials.content, sampling=sampling, goal=goal, device=device, hardware=circuit)
        for part, circuit in circuits.items()
    ]
    if trials.is_costly and workers.workers is None and workers.processes < _CORES_FOR_TWO_PROCESSES:
        workers = workers.replace(workers=1)
    if workers.processes == 1 and not workers.scheduler:
        work = partial(_do, trials, threads=torch.get_num_threads() if trials.is_costly else 1)
    else:  # a Dask worker may not see the folder
        work = partial(_do_elsewhere, rebuild or subject, None if workers.scheduler else folder)
    outcomes = run_points(work, jobs, folder, workers, lambda _, *count: progress("The design and the limits", *count))
    for outcome in outcomes:
        check_any_finished([outcome], "")
    design = restored(FoundDesign, outcomes[0]["result"])
    sheet = restored(FoundSheet, outcomes[1]["result"])
    works = design.confirmation.verdict != "different"
    limits = design.for_design.limits if design.for_design else {}
    temperature = None
    if device.drift:
        temperature = working.temperature if device.drift.activation_energy else device.drift.temperature
    return Solution(
        name=subject.provenance.name,
        device=device,
        given=given,
        goal=goal,
        sampling=sampling,
        sheet=[replace(row, for_design=limits.get(row.quantity)) for row in sheet.requirements],
        together=sheet.together,
        for_design=design.for_design,
        life=life(specify(device, working)),
        temperature=temperature,
        hardware=design.hardware if works else None,
        nearest=None if works else design.hardware,
        confirmation=design.confirmation,
        samplers=design.samplers,
        causes=design.causes,
        change=design.change,
        tried=design.tried,
        trials=design.trials + sheet.trials,
        warnings=[*subject.provenance.cautions, *design.confirmation.warnings],
    )


def _do_elsewhere(subject: Subject | Callable[[], Subject], folder: Path | None, job: SolveJob) -> dict[str, Any]:
    return _do(Trials(subject() if callable(subject) else subject, job.sampling, job.goal, folder), job)


def _do(trials: Trials, job: SolveJob, threads: int = 1) -> dict[str, Any]:
    torch.set_num_threads(threads)  # the runner puts back the caller's
    with warnings.catch_warnings(action="ignore"):  # of the many circuits that are tried
        found = _PARTS[job.part](trials, Setup(job.device, job.hardware))
    return plain(found, is_strict=False)


def samples_needed(bench: Testbench, level: str, reads_wait: bool) -> int:
    """The fewest with which the software network is near to what it gives with many, in the predictive distribution or
    in the decisions. The weights' uncertainty needs enough for a variance too. Where `reads_wait` for independent
    noise, one sample is taken unless it is surely beyond the whole margin."""
    least = _FOR_A_VARIANCE if level == "outputs" else 1
    if not bench.is_stochastic:
        return 1
    if bench.task is None:
        return least
    reference = Reference(
        bench.network, bench.examples, USUAL_SAMPLES, 1, bench.task, bench.seed("samples"), yardstick=False
    )
    single = _against_many(reference, level, 1) if reads_wait and least == 1 else None
    if single and (single.low or 0.0) <= single.margin:
        return 1
    share = _SHARE_OF_THE_DECISIONS_MARGIN if level == "decisions" else 1
    enough = (
        count for count in _COUNTS if count >= least and _is_within(_against_many(reference, level, count), share)
    )
    return next(enough, USUAL_SAMPLES)


def _is_within(check: Check, share: float) -> bool:
    return check.value <= share * check.margin


def _against_many(reference: Reference, level: str, count: int) -> Check:
    task: Task = reference.task  # type: ignore[assignment]

    def terms(ours: Draws, again: Draws) -> dict[str, Terms]:
        drawn = again["outputs"].shape[1]
        if level == "decisions":
            many = task.decisions(ours, drawn // 2)
            return {level: task.decision_terms(many, task.decisions(again, min(count, drawn // 2)), many)}
        chosen = np.random.default_rng(0).permutation(drawn) % count
        return {level: task.predictive_terms(ours, {name: values[:, chosen] for name, values in again.items()}, again)}

    tallies = tallied(terms, Source(reference.samples), Source(reference.again))[level]
    return checks_of(Evidence(tallies, {}, USUAL_SAMPLES, RISK_OF_EQUIVALENT), task.predictive_margin)[0]
