"""One study on a testbench: its chips, and what explains them. Every command that deploys runs through this."""

import itertools
import time
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import nn

from analogbnn.deployment.chip_layers import about_scatter, has_correlated_reads, has_real_silicon
from analogbnn.deployment.clipping import about_clipping, clipping_so_far
from analogbnn.deployment.diagnosis import diagnose
from analogbnn.nn.batches import place_of
from analogbnn.nn.conversion.selection import placement
from analogbnn.nn.examples import Data, all_targets
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.network import find
from analogbnn.studies.ablations import ablations
from analogbnn.studies.chip_yield import chip_yield
from analogbnn.studies.comparison import about_dropout
from analogbnn.studies.detection import detection
from analogbnn.studies.error_budget import budget_of_real_silicon, error_budget
from analogbnn.studies.held_comparison import against_held
from analogbnn.studies.levels_needed import has_unknown_levels, levels_needed
from analogbnn.studies.lifetime import lifetime
from analogbnn.studies.measured_tiles import measured_tiles
from analogbnn.studies.results import (
    IDEAL,
    NEAREST,
    REALISTIC,
    UNLIMITED,
    Mitigation,
    Study,
)
from analogbnn.studies.rounds import USUAL_SAMPLES
from analogbnn.studies.samples import Samples
from analogbnn.studies.shifted_inputs import out_of_distribution
from analogbnn.studies.sides import Chip
from analogbnn.studies.size import measure_size
from analogbnn.studies.testbench import Testbench
from analogbnn.studies.verdicts import NO_VERDICT, Comparison, Level
from analogbnn.studies.with_copies import with_copies
from analogbnn.tasks.classification import Classification
from analogbnn.tasks.task import Statistics
from analogbnn.training.splits import Shift
from crossbar import Hardware
from crossbar.nonidealities import Setup, needs_calibration
from crossbar.programming.spec import missing_limits, specify
from crossbar.torch_modes import with_ordinary_tensors
from devices import Device
from devices.errors import InputError
from devices.settings import Settings

_POOR_CALIBRATION, _CALIBRATION_NOISE = 0.1, 1.5  # a calibrated network reaches the second over sqrt(examples)


class Analyses(Settings):
    """What a study does beside its one chip. A `brief` one leaves out the ideal device and all that explains.
    `level` is the verdict that it is for, and `tolerance` the change that is allowed in each of some scores."""

    level: Level | None = None
    tolerance: dict[str, PositiveFloat] = Field(default_factory=dict)
    budget: bool = False
    chips: int = Field(default=1, ge=1, le=1000)
    ages: tuple[NonNegativeFloat, ...] = Field(default=(), max_length=100)
    brief: bool = False


@with_ordinary_tensors
def run_study(
    bench: Testbench,
    device: Device,
    hardware: Hardware | None,
    analyses: Analyses,
    baseline: tuple[Device, Hardware] | None = None,
) -> Study:
    """`hardware` is None for the ideal device alone. With a `baseline`, the distances are from the same design on that
    device and hardware."""
    start = time.monotonic()
    bench = bench.for_hardware(hardware)
    if analyses.chips > 1 and "distance" in bench.subject.metrics:
        raise InputError("the metric 'distance' would replace the chips' own distances; give it another name")
    given = bench.subject.chip
    if given is not None and has_real_silicon(given) and analyses.budget:
        raise InputError("`budget` switches off simulated errors, and this chip's are real; leave it out")
    bench.check_level(analyses.level)
    bench.check_metrics()
    bench.check_scores(analyses.tolerance)
    subject = bench.subject
    circuits = (
        {IDEAL: Hardware.ideal(copies=hardware and hardware.copies)} if hardware is None or not analyses.brief else {}
    )
    if hardware and bench.sampling.optimise and not analyses.brief:
        circuits[NEAREST] = hardware
    circuits |= {UNLIMITED if missing_limits(specify(device, hardware)) else REALISTIC: hardware} if hardware else {}
    rounds = baseline and hardware and bench.rounds_of(bench.program(*baseline, design=bench.design(device, hardware)))
    design = bench.design(device, hardware) if hardware and not analyses.brief else None
    chips, samples, extras = {}, {}, {}
    for name, circuit in circuits.items():
        if name in (IDEAL, NEAREST):
            chip = bench.plain_chip(device, circuit, design)
            found = bench.examine(chip, name, rounds, USUAL_SAMPLES if name == NEAREST else None)
        else:
            chip = bench.program(device, circuit)
            found = bench.examine(chip, name, rounds)
        chips[name], samples[name] = found
        del found
        if not analyses.brief:
            extras[name] = _extras(bench, chip, name, chips[name].comparison)
        if name != [*circuits][-1] and (name == NEAREST or not _can_hold(bench)):  # one chip at a time is in memory
            del chip, samples[name]
    drawn = samples[name].count
    software = bench.software(drawn)
    samples = {"software": bench.rounds.at(drawn).samples} | samples
    sets = {"train": subject.train, "validation": subject.validation, "test": bench.test}
    kept = min(len(side.draws["outputs"]) for side in (software, *chips.values()))
    result = Study(
        provenance=subject.provenance,
        task=bench.task,
        device=device,
        sampling=bench.sampling.replace(inputs=len(bench.examples), samples=drawn),
        examples={name: None if data is None else len(data) for name, data in sets.items()},
        targets=None if bench.example.targets is None else _first_targets(bench.examples, kept),
        software=software.of_the_first(kept),
        chips={name: each.of_the_first(kept) for name, each in chips.items()},
        placement=placement(chip),
        compute=str(place_of(bench.network) or "cpu"),
        asked=analyses.level,
        tolerance=analyses.tolerance,
        is_given=given is not None,
        clips=about_clipping(clipping_so_far(chip)) is not None,
    )
    result = replace(result, cautions=_cautions(bench, result, chip))
    for caution in result.cautions:
        warnings.warn(caution, stacklevel=5)
    if not analyses.brief:
        result = replace(result, **_of_the_hardware(bench, result, chip, analyses))
        result = replace(result, **_of_the_network(bench, result, chip, samples, extras))
        del chip, samples  # what follows may program others
        if design and result.has_hardware:
            setup = Setup(device, result.analog.hardware)
            if subject.chip is not None and has_real_silicon(subject.chip):
                budget = budget_of_real_silicon(bench, design, setup, result.analog, result.measured)
            else:
                budget = error_budget(bench, design, setup, result.analog, chips[IDEAL].comparison.outputs)
            result = replace(result, error_budget=budget)
        if result.has_hardware and result.loses_uncertainty and not bench.holds_weights:
            result = replace(result, with_copies=with_copies(bench, device, result.analog.hardware))
    return replace(result, seconds=time.monotonic() - start)


def _first_targets(examples: Data, count: int) -> np.ndarray:
    """The kept draws are of one shape, so their targets are too."""
    rows = itertools.chain.from_iterable(part.targets.numpy() for part in examples.parts())
    return np.stack([*itertools.islice(rows, count)])


def _cautions(bench: Testbench, result: Study, chip: nn.Module) -> tuple[str, ...]:
    """What makes the software network a poor reference, or the chip's figures incomplete."""
    outputs = result.analog.comparison.outputs
    error = result.software.scores.get("calibration_error", 0.0)
    finished = "posterior" in (result.provenance.training or {})  # where its variation comes from was chosen
    found = [
        None if finished else about_dropout(bench.network),
        outputs.reason if outputs.failed == NO_VERDICT else None,
        about_clipping(clipping_so_far(chip)),
        about_scatter(bench.mapper.tied_layers, chip),
    ]
    if result.has_hardware and (uncounted := bench.workload.uncounted):
        found.append(f"The cost leaves out these digital weights, whose use cannot be seen: {', '.join(uncounted)}.")
    if error > max(_POOR_CALIBRATION, _CALIBRATION_NOISE / len(bench.test) ** 0.5):
        found.append(
            f"The software network is itself badly calibrated, with a calibration error of {error:.2f}. A chip that "
            "is equivalent to it is no better."
        )
    return tuple(filter(None, found))


def _of_the_hardware(bench: Testbench, result: Study, chip: nn.Module, analyses: Analyses) -> dict[str, Any]:
    subject = bench.subject
    device = result.device
    hardware = result.analog.hardware
    uses_calibration = (
        needs_calibration(device, hardware) or bench.sampling.recalibrate or any(result.analog.mapping.values())
    )
    found: dict[str, Any] = {"calibrated_on_test": uses_calibration and bench.holds_out}
    found["is_real"] = is_real = has_real_silicon(chip)
    if is_real:
        found["measured"] = measured_tiles(chip, bench.mapper.problems(device, hardware, bench.sampling))
    if analyses.ages:
        found["lifetime"] = lifetime(bench, chip, result.analog.comparison.outputs, analyses.ages)
    if subject.unconstrained is not None or (bench.sampling.recalibrate and not is_real):
        network = bench.network if subject.unconstrained is None else subject.unconstrained
        settings = bench.sampling.replace(recalibrate=False)
        plain = Testbench(replace(subject, network=network, chip=None), settings, bench.progress, hardware=hardware)
        before = _further_chip(plain, device, hardware, 0, "chip before mitigation")
        software = plain.software(before.comparison.samples)
        changes = plain.changes(software, result.analog)
        found["mitigation"] = Mitigation(software, before, changes, subject.unconstrained is not None)
    if result.has_hardware:
        design = bench.design(device, hardware)
        setup = Setup(device, hardware)
        comparison = result.analog.comparison
        if has_unknown_levels(setup) and any(each.verdict != "different" for each in comparison.levels.values()):
            distance = max(comparison.outputs.distance, 0.0)
            found["levels_needed"] = levels_needed(design, setup, distance, bench.sampling.optimise)
        found["budget"] = ablations(bench, chip, design, setup) if analyses.budget else None
    if analyses.chips > 1:
        others = (_further_chip(bench, device, hardware, k, f"chip {k + 1}") for k in range(1, analyses.chips))
        found["chip_yield"] = chip_yield([result.analog, *(replace(each, draws={}, statistics={}) for each in others)])
    return found


def _further_chip(bench: Testbench, device: Device, hardware: Hardware, number: int, label: str) -> Chip:
    chip = bench.program(device, hardware, number)
    return bench.examine(chip, label, most=USUAL_SAMPLES)[0]


class _Extras(NamedTuple):
    """What a study keeps of a network, beside its draws and scores."""

    shifted: Statistics | None
    pictures: dict[str, np.ndarray]
    generation: dict[str, float | str]
    continuations: list[tuple[str, str]]


def _extras(bench: Testbench, network: nn.Module, name: str, comparison: Comparison) -> _Extras:
    has_shift = bench.task and bench.subject.shifted is not None and comparison.uncertainty_kept is not None
    shifted = bench.on_shifted(network, name) if has_shift else None
    return _Extras(shifted, bench.pictures(network), bench.generation(network), bench.continuations(network))


def _can_hold(bench: Testbench) -> bool:
    """Whether holding the weights for a whole input is possible, and would change anything."""
    is_possible = bool(find(bench.network, MeanFieldMap)) and (bench.task is None or bool(bench.task.bounded_measure))
    return is_possible and not bench.holds_weights and max(layer.reads for layer in bench.workload.layers.values()) > 1


def _of_the_network(
    bench: Testbench, result: Study, chip: nn.Module, samples: dict[str, Samples], extras: dict[str, _Extras]
) -> dict[str, Any]:
    subject = bench.subject
    task = bench.task
    comparison = result.analog.comparison
    extras = {"software": _extras(bench, bench.reference, "software", comparison)} | extras
    shifted = {name: each.shifted for name, each in extras.items() if each.shifted is not None}
    found: dict[str, Any] = {}
    if _can_hold(bench) and comparison.uncertainty_kept is not None:
        independent = {name: each for name, each in samples.items() if not has_correlated_reads(each.network)}
        found["held"] = against_held(bench, independent)
    found["diagnosis"] = diagnose(chip, bench.examples, seed=bench.sampling.seed)
    found["size"] = measure_size(bench, result.device, result.analog.hardware, result.placement)
    if task and len(shifted) == len(extras):
        description = subject.shifted.description if isinstance(subject.shifted, Shift) else "the one that was given"
        found["shifted"] = out_of_distribution(description, task, result.sides, shifted)
    if find(bench.network, MeanFieldMap) and isinstance(task, Classification) and bench.scored:
        found["detection"] = detection(bench, result.software.statistics, shifted.get("software"))
    if task and bench.example.targets is not None:
        known, targets = (all_targets(data).numpy() for data in (subject.train or bench.test, bench.test))
        found["blind_nll"] = task.blind_nll(known, targets)
    found["pictures"] = {name: each.pictures for name, each in extras.items()}
    found["generation"] = {name: each.generation for name, each in extras.items()}
    found["continuations"] = {name: each.continuations for name, each in extras.items() if each.continuations}
    return found
