"""Comparing a network with a reference."""

import math
import numbers
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import nn

from analogbnn.comparing.samples import Samples, Source, Tallies, tallied
from analogbnn.comparing.verdicts import NO_VERDICT, Comparison, Distance
from analogbnn.deployment.chip_layers import hardware_of, has_correlated_reads, real_copies
from analogbnn.deployment.clipping import about_clipping, counting_clipped
from analogbnn.deployment.defaults import prediction_samples
from analogbnn.nn.batches import Inputs
from analogbnn.nn.examples import Data, first_example
from analogbnn.nn.held_weights import Held, as_copies, shares_weights
from analogbnn.nn.loaders import as_data
from analogbnn.nn.mean_field import MeanFieldMap
from analogbnn.nn.network import find, scaled_stds
from analogbnn.progress import Progress, silent
from analogbnn.stats.checks import RISK_OF_EQUIVALENT, Evidence, checks_of
from analogbnn.stats.correlated_reads import correlation_margin, correlation_terms, effective_samples
from analogbnn.stats.divergences import MARGIN
from analogbnn.stats.output_terms import output_terms
from analogbnn.stats.tally import Tally, Terms
from analogbnn.tasks.classification import Classification
from analogbnn.tasks.monte_carlo import Order, check_size, in_blocks, is_stochastic, scales_of
from analogbnn.tasks.shared_draws import shares_draws
from analogbnn.tasks.task import Draws, Task, by_prediction, each_prediction_apart, output_variances
from crossbar.streams import derive
from devices.errors import InputError

YARDSTICK_GAIN = 1.5

_Drawing = Callable[[Samples], Iterable[Draws]]


class Reference:
    """A reference network's samples, against which any number of others are judged on the same inputs.

    A prediction takes `prediction_samples`, and `samples` only sets how well the distances are known. `risk` is the
    chance of calling a true distance at the margin `equivalent`. An `earlier` round's reference gives its draws, which
    count among the `samples`, and its `yardstick`, which is far from any margin. The energy distance takes
    `oversampling` times the samples of the reference, which narrows it at no cost to the other network.
    """

    def __init__(
        self,
        network: nn.Module,
        inputs: Data,
        samples: int,
        prediction_samples: int,
        task: Task | None,
        seed: int,
        progress: Progress = silent,
        label: str = "software network",
        yardstick: bool = True,
        risk: float = RISK_OF_EQUIVALENT,
        earlier: "Reference | None" = None,
        oversampling: int = 1,
    ) -> None:
        check_size(len(inputs), samples)
        self.count, self.prediction_samples = samples, prediction_samples
        self.seed = seed
        self.risk = risk
        self._progress = progress
        self.task = task and task.against(network)
        self.decides = bool(task and task.error_check)
        self.blocks = in_blocks(inputs, network, task, max(samples, 2 * prediction_samples * self.decides))
        self.example = first_example(inputs).inputs
        self.samples: Samples = self._samples(network, "reference", label, earlier.samples if earlier else None)
        self.again: Samples = self._samples(network, "floor", f"{label} again", earlier.again if earlier else None)
        self.further: Samples | None = None
        if oversampling > 1:
            before = earlier.further if earlier else None
            self.further = self._samples(network, "further", f"{label} further", before, (oversampling - 1) * samples)
        pairs = zip(self.samples, self.again, strict=True)
        self.scales = scales_of(pairs, network, task, is_stochastic(network, task, inputs))
        self._wider: Tallies = {}
        if earlier:
            self._wider = earlier._wider  # noqa: SLF001
        elif yardstick and find(network, MeanFieldMap) and self.scales.varies.any():
            self._wider = self._tallies(self._samples(network, "yardstick", "yardstick"), _with_scaled_stds)

    @cached_property
    def null(self) -> Tallies:
        return self._tallies(self.again)

    @cached_property
    def passes_against_itself(self) -> bool:
        checks = checks_of(Evidence(self.null["outputs"], {}, self.count, self.risk), MARGIN / 2)
        return all(check.verdict != "different" for check in checks)

    def judge(
        self, network: nn.Module, label: str = "second network", margin: float = MARGIN, earlier: Samples | None = None
    ) -> tuple[Samples, Comparison]:
        other = self._samples(network, "other", label, earlier)
        return other, self.judge_samples(other, margin)

    def judge_samples(self, other: Samples, margin: float = MARGIN) -> Comparison:
        tallies = self._tallies(other)
        margins = {
            "outputs": margin,
            "predictive": self.task.predictive_margin if self.task else margin,
            "decisions": margin,
        }
        levels = {
            level: self._distance(level, tallies[level], margins[level]) for level in margins if tallies.get(level)
        }
        comparison = Comparison(
            outputs=levels["outputs"],
            predictive=levels.get("predictive"),
            decisions=levels.get("decisions"),
            uncertainty_kept=self._uncertainty_kept(tallies),
            samples=self.count,
            prediction_samples=self.prediction_samples,
        )
        if has_correlated_reads(other.network) and self.prediction_samples > 1:
            return self._with_correlated_reads(comparison, other)
        return comparison

    def errors(self, samples: Samples) -> np.ndarray:
        """Of each input's decisions, for the samples of this reference or of a network that it has judged."""
        assert self.task
        blocks = zip(self.blocks.parts(), self._decisions(samples).blocks, strict=True)
        return np.concatenate([self.task.errors(decisions, np.asarray(block.targets)) for block, decisions in blocks])

    def _samples(
        self, network: nn.Module, stream: str, label: str, earlier: Samples | None = None, count: int | None = None
    ) -> Samples:
        if has_correlated_reads(network) or shares_weights(network):
            order = Order.RUNS
        else:
            order = Order.SINGLY if shares_draws(network, self.task, self.example) else Order.CONSECUTIVE
        settings = count or self.count, self.task, derive(self.seed, stream), label, self._progress, order
        return Samples(network, self.blocks, *settings, earlier=earlier.whole() if earlier else None)

    def _tallies(self, other: Samples, drawn: _Drawing = iter) -> Tallies:
        ours, *more = (Source(each, each.by_runs) for each in (self.samples, self.again, self.further) if each)
        tallies = tallied(self._terms, ours, Source(drawn(other), other.by_runs), *more)
        if task := self.decides and self.task:
            sides = self._decisions(self.samples), self._decisions(other, drawn), self._decisions(self.again)
            tallies |= tallied(lambda *each: {"decisions": task.decision_terms(*each)}, *sides)
        return tallies

    def _terms(self, reference: Draws, other: Draws, again: Draws, *further: Draws) -> dict[str, Terms]:
        if (ours := reference["outputs"].shape[2]) != (theirs := other["outputs"].shape[2]):
            raise InputError(f"the first network gives {ours} outputs, and the second {theirs}")
        outputs = [each["outputs"] for each in (reference, other, again, *further)]
        terms = {
            "outputs": output_terms(self.scales, *outputs),
            "uncertainty": {"reference": self._epistemic(reference), "other": self._epistemic(other)},
        }
        if self.task:
            terms["predictive"] = self.task.predictive_terms(reference, other, again)
        return terms

    def _epistemic(self, draws: Draws) -> np.ndarray:
        return self.task.epistemic(draws) if self.task else output_variances(draws)

    def _predictions(self, samples: Samples, reduce: Callable[[Draws, int], Draws], drawn: _Drawing = iter) -> Source:
        own = samples.for_predictions(self.prediction_samples)
        return Source((reduce(draws, self.prediction_samples) for draws in drawn(own)), own.by_runs)

    def _decisions(self, samples: Samples, drawn: _Drawing = iter) -> Source:
        assert self.task
        return self._predictions(samples, self.task.decisions, drawn)

    def _uncertainty_kept(self, tallies: Tallies) -> float | None:
        ours, theirs = (tallies["uncertainty"][side].mean for side in ("reference", "other"))
        varies = self.scales.varies
        uncertain = (ours > 0) & (varies if len(ours) == len(varies) else varies.any())
        return float(np.mean(theirs[uncertain] / ours[uncertain])) if uncertain.any() else None

    def _with_correlated_reads(self, comparison: Comparison, other: Samples) -> Comparison:
        """The distances are across independent runs. A prediction has only the noise that varies within it."""
        size = self.prediction_samples

        def within_each(draws: Draws, size: int) -> Draws:
            outputs = by_prediction(draws["outputs"].astype(float), size)
            epistemic = self._epistemic(each_prediction_apart(draws, size)).reshape(*outputs.shape[:2], -1)
            return {"mean": outputs.mean(2), "variance": outputs.var(2, ddof=1), "epistemic": epistemic}

        def terms(ours: Draws, theirs: Draws) -> dict[str, Terms]:
            return {
                "reads": correlation_terms(theirs["mean"], theirs["variance"], size),
                "uncertainty": {"reference": ours["epistemic"].mean(1), "other": theirs["epistemic"].mean(1)},
            }

        tallies = tallied(terms, *(self._predictions(each, within_each) for each in (self.samples, other)))
        drawn = other.for_predictions(size).count
        (check,) = checks_of(Evidence(tallies["reads"], {}, drawn, self.risk), correlation_margin(size))
        comparison = replace(comparison, effective_samples=effective_samples(check.value, size))
        if comparison.uncertainty_kept is None:  # the reference needs no sampler
            return comparison
        return replace(
            comparison,
            outputs=comparison.outputs.with_checks(check),
            predictive=comparison.predictive and comparison.predictive.with_checks(check),
            uncertainty_kept=self._uncertainty_kept(tallies),
        )

    def _distance(self, level: str, tallies: dict[str, Tally], margin: float) -> Distance:
        samples = self.samples.for_predictions(self.prediction_samples).count if level == "decisions" else self.count

        def figure(of: dict[str, Tally]) -> float:
            return checks_of(Evidence(of, {}, samples, self.risk), margin)[0].value

        decided = max(tallies["decided"].mean.item(), 1.0) if "decided" in tallies else 1.0
        evidence = Evidence(tallies, self.null[level], samples, self.risk, bool(self.scales.varies.any()), decided)
        checks = checks_of(evidence, margin)
        main = checks[0]
        by_coordinate = tallies["worst output"].mean if "worst output" in tallies else np.array([main.value])
        distance = Distance(
            distance=main.value,
            low=main.low,
            high=main.high,
            verdict=main.verdict,
            margin=main.margin,
            worst_coordinate=int(by_coordinate.argmax()),
            worst_distance=float(by_coordinate.max()),
            floor=figure(self.null[level]),
            yardstick=figure(self._wider[level]) if self._wider else None,
        ).with_checks(*checks)
        return distance if self.passes_against_itself else distance.withheld()


def about_dropout(network: nn.Module) -> str | None:
    kinds = nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout
    if not any(type(module) in kinds and module.p > 0 for module in find(network, nn.Module)):  # type: ignore[operator]
        return None
    return (
        "The reference has dropout, which is switched off, as in eval mode, so none of its variation is compared. "
        "For Monte Carlo dropout, call functional.dropout with training=True."
    )


def _with_scaled_stds(samples: Samples) -> Iterable[Draws]:
    """The stds are scaled only while a block is drawn, since the reference may draw its own in between."""
    blocks = iter(samples)
    while True:
        with scaled_stds(samples.network, YARDSTICK_GAIN):
            draws = next(blocks, None)
        if draws is None:
            return
        yield draws


def compare(
    reference: nn.Module,
    other: nn.Module,
    inputs: Inputs,
    samples: int = 100,
    task: Task | None = None,
    seed: int = 0,
    *,
    margin: float = MARGIN,
) -> Comparison:
    """Do two modules give the same distribution for each of the inputs?

    The result has `.outputs`, judged against `margin`, and with a task also `.predictive` and `.decisions`.
    A prediction has the samples that `other`'s hardware gives it. If that is silent and its reads are correlated, all
    the `samples` make one. Measured or connected copies give only one sample each.
    Both modules run in eval mode on streams that follow `seed`, and are left as they were.
    """
    task = Classification() if task == "classification" else task  # type: ignore[comparison-overlap]
    if task is not None and not isinstance(task, Task):
        raise InputError(f"task must be analogbnn.Regression(), analogbnn.Classification() or None, not {task!r}")
    if not isinstance(samples, numbers.Integral) or samples < 2:
        raise InputError(f"samples must be an integer of at least 2, not {samples!r}")
    if not isinstance(margin, int | float | np.number) or not 0 < float(margin) < math.inf:
        raise InputError(f"margin must be above 0, not {margin!r}")
    data = as_data(reference, inputs, name="inputs")
    if task and hardware_of(reference) is None:
        task.check_network(reference, next(data.parts()).inputs)
    hardware = hardware_of(other)
    samples = min(int(samples), *(real_copies(each) or int(samples) for each in (reference, other)))
    size = prediction_samples(hardware, is_stochastic(reference, task, data))
    if has_correlated_reads(other) and hardware and not hardware.cost.samples and size > 1:
        size = samples
    if hardware and hardware.copies and hardware_of(reference) is None and not find(reference, Held):
        reference = as_copies(reference)
    with counting_clipped(other) as clipping:
        found = Reference(reference, data, samples, size, task, seed).judge(other, margin=float(margin))[1]
    no_verdict = found.outputs.reason if found.outputs.failed == NO_VERDICT else None
    for caution in filter(None, (about_dropout(reference), no_verdict, about_clipping(clipping))):
        warnings.warn(caution, stacklevel=2)
    return found
