"""Simulating a chip with the study's own checks: cheaply for the search, and in full to confirm what it found. The two
share no seed and no test input."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from analogbnn.analyses.analysis import StudyOptions
from analogbnn.analyses.chip_yield import share_within_the_margin
from analogbnn.comparing.rounds import USUAL_SAMPLES
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Subject
from analogbnn.comparing.testbench import Testbench
from analogbnn.comparing.verdicts import Distance
from analogbnn.deployment.defaults import calibration_size
from analogbnn.deployment.design import Design
from analogbnn.nn.examples import Data, Examples, Stream, first_example
from analogbnn.progress import Progress, silent
from analogbnn.serialising import plain, restored
from analogbnn.stats.checks import SURE_SHARE
from analogbnn.stats.divergences import MARGIN
from analogbnn.stats.tally import Verdict
from analogbnn.studies.grids.runner import remembered
from analogbnn.studies.solving.confirmation import LONGEST_JUMP, Confirmation, ShareOfChips
from analogbnn.studies.solving.goal import Goal
from analogbnn.studies.study_run import run_study
from analogbnn.tasks.language_modelling import LanguageModelling
from crossbar.nonidealities import Setup, active_anywhere
from crossbar.nonidealities.nonideality import Timing
from crossbar.programming.time_scales import prediction_time
from crossbar.streams import derive
from devices.errors import InputError

_FEWEST_TO_VALIDATE, _MOST_CHIPS, _MANY_SAMPLES = 100, 100, 400
_TRIALS_FOR_A_LEVEL, _NEAR_ENOUGH = 5, 1.6
_FIRST_GUESS = {"outputs": 1, "predictive": 4, "decisions": 8}  # times what the outputs allow
HOPELESS = 1e12  # the load of a chip that gives no finite outputs


_Record = TypeVar("_Record")


@dataclass(frozen=True)
class _Trial:
    load: float
    verdict: Verdict


class Trials:
    """The search runs on the validation set, or else on every other test example. Without other inputs to calibrate on,
    every third is set aside for that first. `folder` keeps what is finished."""

    def __init__(
        self, subject: Subject, sampling: Sampling, goal: Goal, folder: Path | None, progress: Progress = silent
    ) -> None:
        self.sampling, self.goal, self._progress = sampling, goal, progress
        self.content = subject.digest() if folder else None
        self.folder = folder if self.content else None
        inputs: Data | None = None if subject.validation is subject.test else subject.validation
        if subject.calibrates_on_test:
            size = calibration_size(first_example(subject.test).inputs, from_the_test_set=True)
            typical = _in_turn(subject.test, True, False, False).sample(size, 0)
            subject = replace(subject, calibration=typical, test=_in_turn(subject.test, False, True, True))
        self._whole = Testbench(subject, sampling, progress)  # whose mapper they all share
        self.subject = subject
        if inputs is None or len(inputs) < min(_FEWEST_TO_VALIDATE, len(subject.test) // 2):
            inputs = _in_turn(subject.test, True, False)
            self.subject = replace(subject, test=_in_turn(subject.test, False, True))
        quick = sampling.replace(engine="gaussian", distil=False, seed=derive(sampling.seed, "search"))
        if self._whole.is_stochastic:  # a mean squared error needs few samples, and a distribution as many as it takes
            quick = quick.replace(samples=None)
        self.bench = Testbench(replace(subject, test=inputs), quick, progress, goal.level, maps_as=self._whole)
        self._benches: dict[int, Testbench] = {}
        self._done: dict[str, Any] = {}

    @property
    def count(self) -> int:
        """Of the trials and confirmations so far."""
        return len(self._done)

    @property
    def is_costly(self) -> bool:
        return self._whole.saves_time

    @property
    def room(self) -> float:
        """The factor by which a design stays below the allowed loss. Few samples give a wide confidence interval."""
        return 2.0 if self.bench.rounds.counts[-1] < _MANY_SAMPLES else 1.0

    def load(self, setup: Setup, most: int = USUAL_SAMPLES) -> float:
        """With `most` samples."""
        return self._trial(setup, most).load

    def passes(self, setup: Setup, design: Design) -> bool:
        """With the steps of that design, and as many samples as its verdict needs."""
        return self._trial(setup, None, design).verdict == "equivalent"

    def _trial(self, setup: Setup, most: int | None, design: Design | None = None) -> _Trial:
        """Its reads are independent, which changes no sample's distribution."""
        device, hardware = setup

        def run() -> _Trial:
            independent = hardware.replace(read_interval=None, prediction_time=prediction_time(device, hardware))
            bench = self.bench.for_hardware(hardware)
            try:
                chip = bench.program(device, independent, design=design or bench.unchecked_design(device, independent))
                comparison = bench.rounds.judge(chip, "trial chip", most)[1]
            except InputError:
                return _Trial(HOPELESS, "different")
            distance = comparison.levels[self.goal.level]
            return _Trial(_load(distance), distance.verdict)

        return self._once(_Trial, f"trial {most}", setup, run)

    def allowed_loss(self, chip_for: Callable[[float], tuple[float, Setup]]) -> float:
        """The tile model's loss at which the goal's checks are surely passed. `chip_for` gives a chip of about a loss,
        with its own. That loss is the outputs' distance, but for a language model; all else takes a few trials."""
        allowed = SURE_SHARE * MARGIN * _FIRST_GUESS[self.goal.level]
        if self.goal.level == "outputs" and not isinstance(self.bench.task, LanguageModelling):
            return allowed
        passes, fails, tried = 0.0, math.inf, set()
        for _ in range(_TRIALS_FOR_A_LEVEL):
            loss, setup = chip_for(allowed)
            if loss in tried or fails < _NEAR_ENOUGH * passes:
                break
            tried.add(loss)
            load = self.load(setup)
            passes, fails = (max(passes, loss), fails) if load <= SURE_SHARE else (passes, min(fails, loss))
            allowed = loss * min(max(0.9 * SURE_SHARE / max(load, 1e-9), 1 / LONGEST_JUMP), LONGEST_JUMP)
            if not _NEAR_ENOUGH**0.5 * passes < allowed < fails / _NEAR_ENOUGH**0.5:
                allowed = _between(passes, fails)
        return min(passes, fails) or allowed

    def confirm(self, setup: Setup, attempt: int, steps_of: Design | None = None) -> Confirmation:
        """A brief study with the run's own engine. Each attempt has another seed, the first the run's own. Limits are
        confirmed on one chip, with the `steps_of` the design that they were found for."""
        count = 1 if steps_of else self._chips(setup)

        def study() -> Confirmation:
            level = self.goal.level
            bench = self._confirming(attempt).for_hardware(setup.hardware)
            result = run_study(bench, *setup, StudyOptions(brief=True), design=steps_of)
            comparison = result.analog.comparison
            chips = [comparison.levels[level]]
            for number in range(1, count):
                chip = bench.program(*setup, number)
                chips.append(bench.rounds.judge(chip, "further chips", USUAL_SAMPLES)[1].levels[level])
            passed = ShareOfChips(*share_within_the_margin(chips), count) if count > 1 else None
            has_low_yield = passed and passed.share < (self.goal.chip_yield or 0)
            of_reads = (each.margin_used for each in chips[0].checks if each.name == "correlated reads")
            return Confirmation(
                verdict="different" if has_low_yield else chips[0].verdict,
                load=_load(chips[0]),
                chip_yield=passed,
                seed=bench.sampling.seed,
                inputs=len(bench.examples),
                samples=comparison.samples,
                effective_samples=comparison.effective_samples,
                correlated_reads=next(of_reads, None),
                levels=comparison.levels,
                software=result.software.scores,
                analog=result.analog.scores,
                cost=result.analog.cost,
                warnings=result.cautions,
            )

        name = f"confirmation {attempt} {self.goal.chip_yield} {count} {steps_of is None}"
        return self._once(Confirmation, name, setup, study)

    def _confirming(self, attempt: int) -> Testbench:
        """Confirmations of one attempt share the software network's samples. The decisions' verdict takes all the test
        examples; otherwise a costly network's scores are of no more than its verdict needs."""
        if attempt not in self._benches:
            sampling, subject = self.sampling.replace(seed=self.sampling.seed + attempt), self.subject
            most = sampling.inputs if self.is_costly else sampling.most_scored
            if self.goal.level != "decisions" and len(subject.test) > most:
                subject = replace(subject, test=subject.test.sample(most, derive(sampling.seed, "scored")))
            self._benches[attempt] = Testbench(
                subject,
                sampling,
                self._progress,
                self.goal.level,
                maps_as=self._whole,
                is_of_a_costly_set=self.is_costly,
            )
        return self._benches[attempt]

    def _chips(self, setup: Setup) -> int:
        """How many confirm the yield: enough that two may fail."""
        if not any(kind.timing is Timing.CHIP for kind in active_anywhere(*setup)):
            return 1
        wanted = 2 / max(1 - self.goal.chip_yield, 1e-9) if self.goal.chip_yield else 1
        return max(self.goal.chips, min(math.ceil(wanted - 1e-6), _MOST_CHIPS))

    def _once(self, kind: type[_Record], what: str, setup: Setup, work: Callable[[], _Record]) -> _Record:
        name = " ".join([what, self.goal.level, *(each.model_dump_json() for each in (self.sampling, *setup))])
        if name not in self._done:
            with warnings.catch_warnings(action="ignore"):  # many of the chips tried are bad on purpose
                values = remembered(self.folder, f"{self.content} {name}", lambda: plain(work(), is_strict=False))
            self._done[name] = restored(kind, values)
        return self._done[name]


def _between(passes: float, fails: float) -> float:
    if fails == math.inf:
        return 2 * passes
    if passes == 0:
        return fails / 2
    return math.sqrt(passes * fails)


def _load(distance: Distance) -> float:
    """The largest of many noisy figures is biased, so a further check counts only if it was not passed."""
    main, *others = distance.checks
    unpassed = (each.margin_used for each in others if each.verdict != "equivalent")
    return min(max([main.margin_used, *unpassed]), HOPELESS)


def _in_turn(data: Data, *is_taken: bool) -> Data:
    """The examples that a repeating pattern takes."""

    def read(seed: int) -> Iterator[Examples]:
        start = 0
        for part in data.parts(seed):
            places = torch.tensor(is_taken)[torch.arange(start, start + len(part)) % len(is_taken)].nonzero()[:, 0]
            if len(places):
                yield part[places]
            start += len(part)

    return next(read(0)) if isinstance(data, Examples) else Stream(read)
