"""Trying a chip cheaply for the search, and in full to confirm what it found. The two share no seed and no input."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from torch import nn

from analogbnn.deployment.defaults import prediction_samples
from analogbnn.deployment.workload import Workload
from analogbnn.nn.examples import Data, Examples, Stream, fingerprint
from analogbnn.progress import Progress, silent
from analogbnn.serialising import plain
from analogbnn.stats.checks import RISK_OF_EQUIVALENT, SURE_SHARE, Evidence, checks_of
from analogbnn.stats.energy_distance import MARGIN
from analogbnn.stats.tally import Tally
from analogbnn.studies.chip_yield import share_within_the_margin
from analogbnn.studies.grids.runner import remembered
from analogbnn.studies.rounds import USUAL_SAMPLES
from analogbnn.studies.solving.goal import Goal
from analogbnn.studies.solving.paired import halves, paired_terms
from analogbnn.studies.study import Analyses, run_study
from analogbnn.studies.subject import Subject
from analogbnn.studies.testbench import Sampling, Testbench
from analogbnn.tasks.monte_carlo import draw_blocks, in_blocks
from analogbnn.tasks.output_scales import scales_of
from analogbnn.tasks.task import Draws
from crossbar import Hardware
from crossbar.nonidealities import active_anywhere
from crossbar.nonidealities.nonideality import Timing
from crossbar.programming.time_scales import prediction_time
from crossbar.streams import derive
from devices import Device
from devices.errors import InputError

_SAMPLES, _SAMPLES_WITHOUT_NOISE, _INPUTS_A_BLOCK, _CALIBRATION_INPUTS = 32, 4, 64, 1024
_FEWEST_TO_VALIDATE, _CHIPS_IN_THE_SEARCH, _MOST_CHIPS = 100, 5, 100
_CLEAR_PASS, _CLEAR_FAIL = SURE_SHARE / 8, 3 * SURE_SHARE  # outside these a trial stops early
TRYING, _USUAL_TRIALS = "Trying chips", 100  # how many a search takes is not known before it ends
HOPELESS = 1e12  # the load of a chip that gives no finite outputs


class Trial(NamedTuple):
    """`load` is that of the worst check, and `distance` the level's own figure, which has that `margin`."""

    load: float
    distance: float
    margin: float


class Trials:
    """The search runs on the validation set, or else on every other test example. `folder` keeps finished trials."""

    def __init__(
        self, subject: Subject, sampling: Sampling, goal: Goal, folder: Path | None, progress: Progress = silent
    ) -> None:
        self.sampling, self.goal, self._folder, self._progress = sampling, goal, folder, progress
        inputs, calibration = subject.validation, Testbench(subject, sampling).calibration
        self.subject = subject
        if inputs is None or len(inputs) < min(_FEWEST_TO_VALIDATE, len(subject.test) // 2):
            inputs, self.subject = _every_other(subject.test, 0), replace(subject, test=_every_other(subject.test, 1))  # type: ignore[assignment]
            self.subject = replace(self.subject, calibration=calibration)
        assert inputs is not None
        seed = derive(sampling.seed, "search")
        self.bench = Testbench(
            replace(subject, test=inputs, calibration=calibration.sample(_CALIBRATION_INPUTS, seed)),
            sampling.replace(engine="gaussian", distil=False, samples=None, seed=seed),
        )
        self.margin = self.bench.task.predictive_margin if self.bench.task and goal.level == "predictive" else MARGIN
        self.task = self.bench.task and self.bench.task.against(subject.network)
        self._done: dict[str, Any] = {}
        self._ideal: dict[tuple[Hardware, int, int], list[Draws]] = {}

    @cached_property
    def content(self) -> str:
        """A hash of the network, its task and all the data."""
        return f"{self.subject.fingerprint()} {fingerprint(self.bench.examples, self.bench.calibration)}"

    @cached_property
    def workload(self) -> Workload:
        """On the inputs that confirm a design, whose cost is the one reported."""
        return Testbench(self.subject, self.sampling).workload

    @property
    def count(self) -> int:
        """Of the chips tried so far."""
        return sum(name.startswith("trial") for name in self._done)

    def __call__(self, device: Device, hardware: Hardware) -> Trial:
        """With a yield, the load is that quantile of a lognormal law that is fitted to a few chips'."""
        first = self._trial(device, hardware, 0)
        if self._chips(device, hardware) == 1 or not self.goal.chip_yield or not _unclear(first.load):
            return first
        loads = np.log([max(self._trial(device, hardware, k).load, 1e-3) for k in range(_CHIPS_IN_THE_SEARCH)])
        quantile = loads.mean() + special.ndtri(min(self.goal.chip_yield, 0.999)) * loads.std(ddof=1)
        return first._replace(load=math.exp(min(quantile, math.log(HOPELESS))))

    def confirm(self, device: Device, hardware: Hardware, attempt: int) -> dict[str, Any]:
        """A brief study with the run's own engine. Each attempt has another seed, the first the run's own."""

        def study() -> dict[str, Any]:
            sampling = self.sampling.replace(seed=self.sampling.seed + attempt)
            level = self.goal.level
            bench = Testbench(self.subject, sampling, self._progress, level, hardware)
            result = run_study(bench, device, hardware, Analyses(brief=True))
            chips = [result.analog.comparison.levels[level]]
            for number in range(1, self._chips(device, hardware)):
                chip = bench.program(device, hardware, number)
                chips.append(bench.rounds.judge(chip, "further chips", USUAL_SAMPLES)[1].levels[level])
            share = dict(zip(("share", "low", "high"), share_within_the_margin(chips), strict=True))
            low_yield = len(chips) > 1 and share["share"] < (self.goal.chip_yield or 0)
            return {
                "verdict": "different" if low_yield else chips[0].verdict,
                "load": min(max(each.margin_used for each in chips[0].checks), HOPELESS),
                "yield": share | {"chips": len(chips)} if len(chips) > 1 else None,
                "seed": sampling.seed,
                "inputs": len(bench.examples),
                "samples": result.analog.comparison.samples,
                "effective_samples": result.analog.comparison.effective_samples,
                "correlated_reads": next(
                    (each.margin_used for each in chips[0].checks if each.name == "correlated reads"), None
                ),
                **result.analog.comparison.levels,
                "software": result.software.scores,
                "analog": result.analog.scores,
                "cost": result.analog.cost,
                "warnings": result.cautions,
            }

        return self._once(f"confirmation {attempt} {self.goal.chip_yield} {self.goal.chips}", device, hardware, study)

    def program(self, device: Device, hardware: Hardware, number: int = 0) -> nn.Module:
        """Its reads are independent. That changes no sample's distribution, which is all that a distance sees."""
        independent = hardware.replace(read_interval=None, prediction_time=prediction_time(device, hardware))
        return self.bench.program(device, independent, number)

    def _chips(self, device: Device, hardware: Hardware) -> int:
        """How many confirm the yield: enough that two may fail."""
        if not any(kind.timing is Timing.CHIP for kind in active_anywhere(device, hardware)):
            return 1
        wanted = 2 / max(1 - self.goal.chip_yield, 1e-9) if self.goal.chip_yield else 1
        return max(self.goal.chips, min(math.ceil(wanted - 1e-6), _MOST_CHIPS))

    def _once(self, what: str, device: Device, hardware: Hardware, work: Callable[[], Any]) -> Any:
        name = " ".join(
            [what, self.goal.level, *(each.model_dump_json() for each in (self.sampling, device, hardware))]
        )
        if name not in self._done:
            self._progress(TRYING, self.count, max(_USUAL_TRIALS, self.count + 1))
            content = self.content if self._folder else ""
            with warnings.catch_warnings(action="ignore"):  # many of the chips tried are bad on purpose
                self._done[name] = remembered(self._folder, f"{content} {name}", lambda: plain(work()))
        return self._done[name]

    def _trial(self, device: Device, hardware: Hardware, number: int) -> Trial:
        def run() -> list[float]:
            size = prediction_samples(hardware, self.bench.is_stochastic)
            samples = self._samples_to_draw(size)
            ideal = self._ideal_draws(device, hardware, number, samples)
            scales = scales_of(map(halves, ideal), self.bench.network, self.task)
            chip = self.program(device, hardware, number)
            tallies = defaultdict[str, Tally](Tally)
            try:
                for ours, theirs in zip(ideal, self._draws(chip, samples), strict=True):
                    for name, values in paired_terms(self.goal.level, self.task, scales, ours, theirs, size).items():
                        tallies[name].add(values)
                    checks = checks_of(Evidence(tallies, {}, samples, RISK_OF_EQUIVALENT), self.margin)
                    if not _unclear(worst := max(each.margin_used for each in checks)):
                        break
            except InputError:
                return [HOPELESS, HOPELESS, self.margin]
            return [min(worst, HOPELESS), min(checks[0].value, HOPELESS), checks[0].margin]

        return Trial(*self._once(f"trial {number}", device, hardware, run))

    def _samples_to_draw(self, prediction_samples: int) -> int:
        """Decisions need two predictions in each half."""
        usual = _SAMPLES if self.bench.is_stochastic else _SAMPLES_WITHOUT_NOISE
        if self.goal.level != "decisions":
            return usual
        return 2 * prediction_samples * max(2, _SAMPLES // (2 * prediction_samples))

    def _ideal_draws(self, device: Device, hardware: Hardware, number: int, samples: int) -> list[Draws]:
        """The software network's distribution, from the random numbers of a chip with the same tiles and seed."""
        layers = {name: {"rows": own["rows"]} for name, own in hardware.layers.items() if "rows" in own}
        key = Hardware.ideal(rows=hardware.rows, layers=layers), number, samples
        if key not in self._ideal:
            self._ideal[key] = [*self._draws(self.bench.plain_chip(device, key[0], number), samples)]
        return self._ideal[key]

    def _draws(self, chip: nn.Module, samples: int) -> Iterator[Draws]:
        def small_blocks(_: int) -> Iterator[Examples]:
            for part in in_blocks(self.bench.examples, self.bench.network, self.bench.task, samples).parts():
                yield from (part[start : start + _INPUTS_A_BLOCK] for start in range(0, len(part), _INPUTS_A_BLOCK))

        blocks = Stream(small_blocks, len(self.bench.examples))
        return (draws for _, draws in draw_blocks(chip, blocks, samples, self.task, self.bench.seed("trial")))


def _unclear(found: float) -> bool:
    return _CLEAR_PASS < found < _CLEAR_FAIL


def _every_other(data: Data, first: int) -> Data:
    def read(seed: int) -> Iterator[Examples]:
        start = first
        for part in data.parts(seed):
            if start < len(part):
                yield part[start::2]
            start = (start - len(part)) % 2

    return data[first::2] if isinstance(data, Examples) else Stream(read)
