"""One study on a testbench: its chips, and what explains them. Every command that deploys runs through this."""

import itertools
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from analogbnn.analyses import ANALYSES
from analogbnn.analyses.analysis import (
    IDEAL,
    NEAREST,
    REALISTIC,
    UNLIMITED,
    Analysis,
    Outcome,
    StudyContext,
    StudyOptions,
)
from analogbnn.analyses.held_comparison import can_hold
from analogbnn.comparing.comparison import about_dropout
from analogbnn.comparing.rounds import USUAL_SAMPLES
from analogbnn.comparing.scorer import ChipResult
from analogbnn.comparing.testbench import Testbench
from analogbnn.comparing.verdicts import NO_VERDICT
from analogbnn.deployment.chip_layers import about_scatter, has_real_silicon
from analogbnn.deployment.clipping import about_clipping, clipping_so_far
from analogbnn.deployment.design import Design
from analogbnn.nn.batches import place_of
from analogbnn.nn.conversion.selection import placement
from analogbnn.nn.examples import Data
from analogbnn.studies.results import Study
from crossbar import Hardware
from crossbar.nonidealities import needs_calibration
from crossbar.programming.spec import missing_limits, specify
from crossbar.torch_modes import with_ordinary_tensors
from devices import Device
from devices.errors import InputError

_POOR_CALIBRATION, _CALIBRATION_NOISE = 0.1, 1.5  # a calibrated network reaches the second over sqrt(examples)


@with_ordinary_tensors
def run_study(
    bench: Testbench,
    device: Device,
    hardware: Hardware | None,
    options: StudyOptions,
    baseline: tuple[Device, Hardware] | None = None,
    design: Design | None = None,
) -> Study:
    """`hardware` is None for the ideal device alone. With a `baseline`, the distances are from the same design on that
    device and hardware. A `design` takes the place of the search for one."""
    start = time.monotonic()
    bench = bench.for_hardware(hardware)
    _check(bench, options)
    analyses = () if options.brief else ANALYSES
    study = _compared(bench, device, hardware, options, baseline, design, analyses)
    for caution in study.outcome.cautions:
        warnings.warn(caution, stacklevel=5)
    _analyse(study, [each for each in analyses if each.needs_the_chip])
    study.free_the_chip()
    _analyse(study, [each for each in analyses if not each.needs_the_chip])
    return Study(**vars(replace(study.outcome, seconds=time.monotonic() - start)))


def _check(bench: Testbench, options: StudyOptions) -> None:
    if options.chips > 1 and "distance" in bench.subject.metrics:
        raise InputError("the metric 'distance' would replace the chips' own distances; give it another name")
    given = bench.subject.chip
    if given is not None and has_real_silicon(given) and options.budget:
        raise InputError("`budget` switches off simulated errors, and this chip's are real; leave it out")
    bench.check_level(options.level)
    bench.scorer.check(options.tolerance)


def _analyse(study: StudyContext, analyses: Sequence[Analysis]) -> None:
    for analysis in analyses:
        if (record := analysis.run(study)) is not None:
            study.outcome = replace(study.outcome, records=study.outcome.records | {analysis.name: record})


def _circuits(device: Device, hardware: Hardware | None, optimise: bool, alone: bool) -> dict[str, Hardware]:
    """By the chips' names. The verdict is about the last."""
    if hardware is None:
        return {IDEAL: Hardware.ideal()}
    circuits = {} if alone else {IDEAL: Hardware.ideal(copies=hardware.copies)}
    if optimise and not alone:
        circuits[NEAREST] = hardware
    return circuits | {UNLIMITED if missing_limits(specify(device, hardware)) else REALISTIC: hardware}


def _compared(
    bench: Testbench,
    device: Device,
    hardware: Hardware | None,
    options: StudyOptions,
    baseline: tuple[Device, Hardware] | None,
    given: Design | None,
    analyses: Sequence[Analysis],
) -> StudyContext:
    circuits = _circuits(device, hardware, bench.sampling.optimise, options.brief or bench.saves_time)
    rounds = None
    if baseline and hardware:
        rounds = bench.rounds_of(bench.program(*baseline, design=given or bench.design(device, hardware)))
    design = given or (bench.design(device, hardware) if hardware and not options.brief else None)
    observers = {each.name: each.observe for each in analyses if each.observe}
    observed: dict[str, dict[str, Any]] = {name: {} for name in observers}
    chips, samples = {}, {}
    for name, circuit in circuits.items():
        is_plain = name in (IDEAL, NEAREST)
        chip = bench.plain_chip(device, circuit, design) if is_plain else bench.program(device, circuit, design=given)
        chips[name], samples[name] = bench.examine(chip, name, rounds, USUAL_SAMPLES if name == NEAREST else None)
        comparison = chips[name].comparison
        for analysis, observe in observers.items():
            observed[analysis][name] = observe(bench, chip, name, comparison)
        if name != [*circuits][-1] and (name == NEAREST or not can_hold(bench)):  # one chip at a time is in memory
            del chip, samples[name]
    for analysis, observe in observers.items():
        observed[analysis] = {"software": observe(bench, bench.reference, "software", comparison)} | observed[analysis]
    samples = {"software": bench.rounds.at(comparison.samples).samples} | samples
    return StudyContext(bench, options, _outcome(bench, device, options, chips, chip), design, observed, chip, samples)


def _outcome(
    bench: Testbench, device: Device, options: StudyOptions, chips: dict[str, ChipResult], chip: nn.Module
) -> Outcome:
    """`chip` is the network of the last of the `chips`."""
    subject = bench.subject
    *_, last = chips.values()
    software = bench.software(last.comparison.samples)
    sets = {"train": subject.train, "validation": subject.validation, "test": bench.test}
    kept = min(len(side.draws["outputs"]) for side in (software, *chips.values()))
    is_calibrated = needs_calibration(device, last.hardware) or bench.sampling.recalibrate or any(last.mapping.values())
    outcome = Outcome(
        provenance=subject.provenance,
        task=bench.task,
        device=device,
        sampling=bench.sampling.replace(inputs=len(bench.examples), samples=last.comparison.samples),
        examples={name: None if data is None else len(data) for name, data in sets.items()},
        test_size=len(bench.whole_test),
        targets=None if bench.example.targets is None else _first_targets(bench.examples, kept),
        software=software.of_the_first(kept),
        chips={name: each.of_the_first(kept) for name, each in chips.items()},
        placement=placement(chip),
        compute=str(place_of(bench.network) or "cpu"),
        asked=options.level,
        tolerance=options.tolerance,
        is_given=subject.chip is not None,
        is_real=has_real_silicon(chip),
        clips=about_clipping(clipping_so_far(chip)) is not None,
        saves_time=bench.saves_time,
        calibrated_on_test=is_calibrated and bench.holds_out,
    )
    return replace(outcome, cautions=_cautions(bench, outcome, chip))


def _first_targets(examples: Data, count: int) -> np.ndarray:
    """The kept draws are of one shape, so their targets are too."""
    rows = itertools.chain.from_iterable(part.targets.numpy() for part in examples.parts())
    return np.stack([*itertools.islice(rows, count)])


def _cautions(bench: Testbench, result: Outcome, chip: nn.Module) -> tuple[str, ...]:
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
    if len(bench.test) < len(bench.whole_test):
        scored = f"{len(bench.test):,} of the {len(bench.whole_test):,} test examples"
        found.append(f"To save time, the scores are of {scored}. With `full=True` they are of all.")
    if error > max(_POOR_CALIBRATION, _CALIBRATION_NOISE / len(bench.test) ** 0.5):
        found.append(
            f"The software network is itself badly calibrated, with a calibration error of {error:.2f}. A chip that "
            "is equivalent to it is no better."
        )
    return tuple(filter(None, found))
