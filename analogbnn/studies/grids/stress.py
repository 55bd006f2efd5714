"""The stress test: swap only the shape of a trained network's noise, and see whether the bulk or the tails change."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from analogbnn.analyses.analysis import StudyOptions
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Subject
from analogbnn.comparing.testbench import Testbench
from analogbnn.deployment.diagnosis import diagnose
from analogbnn.nn.examples import Examples, first_example
from analogbnn.serialising import plain, versions
from analogbnn.stats.divergences import MARGIN, tail_shifts, tail_verdict
from analogbnn.stats.tally import Verdict, over_seeds, verdict
from analogbnn.studies.study_run import run_study
from analogbnn.tasks.monte_carlo import count_outputs
from devices import Device

SKEW_OVER_SEEDS = 2.0  # a few trained networks lie at far larger distances than the rest
_ERRORS_AN_INTERVAL = 3.92  # a 95% interval spans this many standard errors


@dataclass(frozen=True)
class Row:
    """Means over the seeds that finished. `tail_shift` is that of the tail that moved more, with its interval.

    `effective_fan_in` is the last layer's: the number of equal terms that its noise is worth.
    """

    shape: str
    width: int | None
    depth: int | None
    seeds: int
    effective_fan_in: float
    distance: float
    low: float
    high: float
    verdict: Verdict
    floor: float
    yardstick: float
    tail_shift: float | None
    tail_low: float | None
    tail_high: float | None
    tail_verdict: Verdict


@dataclass(frozen=True)
class StressTest:
    """`settings` are those of the run, as plain values. `cards` hold the shapes."""

    settings: dict[str, Any]
    cards: tuple[Device, ...]
    rows: list[Row]
    failures: list[str]
    warnings: list[str]

    @property
    def safe_widths(self) -> list[dict[str, Any]]:
        """For each shape and depth, the width from which every wider network that was tried is equivalent too."""

        def from_which(rows: list[Row], name: str) -> int | None:
            good = [*itertools.takewhile(lambda row: getattr(row, name) == "equivalent", rows[::-1])]
            return good[-1].width if good else None

        groups = defaultdict(list)
        for row in self.rows:
            if row.width is not None:
                groups[row.shape, row.depth].append(row)
        return [
            {
                "shape": shape,
                "depth": depth,
                "bulk": from_which(rows, "verdict"),
                "tails": from_which(rows, "tail_verdict"),
            }
            for (shape, depth), rows in groups.items()
        ]

    @property
    def summary(self) -> dict[str, Any]:
        summary = {
            "format": "analogbnn-stress-summary",
            "version": 1,
            "engine": "exact",
            "rows": self.rows,
            "safe_widths": self.safe_widths,
            "failures": self.failures,
            "warnings": self.warnings,
            "settings": self.settings,
            "versions": versions("torch", "numba"),
        }
        return plain(summary)


def swap_shapes(
    subject: Subject, cards: Sequence[Device], inputs: int, samples: int | None, pooled: int, seed: int
) -> dict[str, dict[str, Any]]:
    """Each shape's figures. By default there are enough `samples` to pool that many outputs for the tails."""
    test = next(subject.test.parts())
    if samples is None:
        outputs = count_outputs(subject.network, subject.task, first_example(test))
        samples = max(100, math.ceil(pooled / min(inputs, len(test)) / outputs))
    unscored = replace(subject, test=Examples(test.inputs))
    bench = Testbench(unscored, Sampling(samples=samples, inputs=inputs, seed=seed))
    figures = {}
    *_, last_layer = diagnose(subject.network, bench.examples, cards[0], seed).values()
    for card in cards:
        found = run_study(bench, card, None, StudyOptions(brief=True))
        bulk = found.analog.comparison.outputs
        sides = (found.software.draws, found.analog.draws, bench.rounds.at(samples).again.kept())
        assert bulk.low is not None and bulk.high is not None
        shifts, errors = tail_shifts(*(draws["outputs"] for draws in sides))
        figures[card.name] = {
            "distance": bulk.distance,
            "error": (bulk.high - bulk.low) / _ERRORS_AN_INTERVAL,
            "fan_in": last_layer.effective_fan_in or 0.0,
            "floor": bulk.floor,
            "yardstick": bulk.yardstick,
            "tails": shifts.tolist(),
            "tail_errors": errors.tolist(),
        }
    return figures


def row_over_seeds(shape: str, depth: int | None, width: int | None, seeds: Sequence[dict[str, Any]]) -> Row:
    def each(name: str) -> np.ndarray:
        return np.array([figures[name] for figures in seeds])

    low, high = over_seeds(each("distance").tolist(), each("error").tolist(), SKEW_OVER_SEEDS)
    shifts, errors = each("tails").T, each("tail_errors").T
    tails: tuple = (None, None, None, "inconclusive")
    if np.isfinite(errors).all():
        intervals = [over_seeds(*side) for side in zip(shifts, errors, strict=True)]
        worse = int(np.abs(shifts.mean(1)).argmax())
        tails = (float(shifts[worse].mean()), *intervals[worse], tail_verdict(intervals))
    fan_in, distance, floor, yardstick = (float(each(k).mean()) for k in ("fan_in", "distance", "floor", "yardstick"))
    return Row(
        shape,
        width,
        depth,
        len(seeds),
        fan_in,
        distance,
        low,
        high,
        verdict(low, high, MARGIN),
        floor,
        yardstick,
        *tails,
    )
