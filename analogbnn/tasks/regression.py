"""Regression with a heteroscedastic Gaussian likelihood."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import special, stats
from torch import nn

from analogbnn.nn.batches import Inputs
from analogbnn.nn.examples import Data, Examples
from analogbnn.nn.outputs import output_of
from analogbnn.stats.divergences import MARGIN, distance_scale
from analogbnn.stats.output_terms import Scales
from analogbnn.stats.tally import Terms
from analogbnn.tasks.likelihoods import at_coverage, distance_terms, mixture_nll
from analogbnn.tasks.metrics import Predictions
from analogbnn.tasks.monte_carlo import draw_blocks, in_blocks
from analogbnn.tasks.task import Draws, Statistics, Task, by_prediction, random_signs, sample_variance
from crossbar.torch_modes import at_least_single
from devices.errors import InputError

LEVELS = np.arange(1, 20) / 20
_LEAST_NOISE = 1e-3
_MOST_PAIRS = 24


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression(Task):
    """For D targets the network gives 2 D outputs: the means m, then the raw noise levels r.

    A target is N(shift + scale m, (scale (softplus(r) + 0.001))^2).
    """

    shift: float = 0.0
    scale: float = 1.0
    unit: str = "target"
    outputs_a_target = 2
    error_check = "relative error"
    epistemic_measure = "the variance of the predicted mean"
    predictive_measure = "energy distance"
    predictive_margin = MARGIN
    uncertainty_measure = "the predictive standard deviation"
    bounded_measure = "the absolute error in units of the targets' spread, cut off at 1"

    def __post_init__(self) -> None:
        if not (math.isfinite(self.shift) and 0 < self.scale < math.inf):
            raise InputError("shift must be finite, and scale finite and above 0")

    def loss(self, network: nn.Module, batch: Examples, examples: int) -> torch.Tensor:
        mean, noise = self._gaussian(output_of(network, batch.inputs))
        errors = (batch.targets.reshape(mean.shape) - mean) / noise
        return (errors.square() / 2 + noise.log() + math.log(2 * math.pi) / 2).sum(1)

    def draw(self, network: nn.Module, inputs: Inputs) -> dict[str, torch.Tensor]:
        outputs = output_of(network, inputs)
        mean, noise = self._gaussian(outputs)
        return {"outputs": outputs, "mean": mean, "noise": noise, "predictive": mean + noise * torch.randn_like(mean)}

    def fisher_probe(self, network: nn.Module, batch: Examples) -> torch.Tensor:
        """A Gaussian has the information 1 / noise^2 on its mean, and 2 on ln(noise)."""
        mean, noise = self._gaussian(output_of(network, batch.inputs))
        return (mean / noise.detach() * random_signs(mean) + 2**0.5 * noise.log() * random_signs(mean)).sum()

    def predictive_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        """The energy distance between the two mixtures of Gaussians, whose observation noise is integrated out.

        Each sample is paired with the next few, not with all, which keeps the estimate unbiased and its cost linear.
        """
        x, y = ((draws["mean"].astype(float), draws["noise"].astype(float)) for draws in (reference, other))
        shifts = range(1, min(x[0].shape[1], _MOST_PAIRS + 1))
        energy = 0.0
        for shift in shifts:
            for sign, first, second in ((1, x, y), (1, y, x), (-1, x, x), (-1, y, y)):
                mean, noise = (np.roll(each, shift, axis=1) for each in second)
                energy = energy + sign * _mean_distance(first[0] - mean, np.hypot(first[1], noise))
        return distance_terms(energy / len(shifts) / _predictive_scale(reference, other))

    def floored(self, scales: Scales, draws: Draws) -> Scales:
        """A mean matters in proportion to its target's noise, and a raw noise level r to 1 / (d ln(noise) / dr)."""
        noise = np.sqrt(np.square(draws["noise"], dtype=float).mean((0, 1))) / self.scale
        raw_levels = draws["outputs"][..., len(noise) :].mean((0, 1), dtype=float)
        of_levels = (np.logaddexp(0, raw_levels) + _LEAST_NOISE) / special.expit(raw_levels).clip(_LEAST_NOISE)
        return scales.with_typical(np.concatenate([noise, of_levels]))

    def prediction(self, draws: Draws, targets: np.ndarray | None) -> Predictions:
        return Predictions(draws["mean"].mean(1, dtype=float), targets)

    def decisions(self, draws: Draws, samples: int) -> Draws:
        """Each prediction's mean, and its share of the second moment about the mean of all."""
        means = draws["mean"].astype(float)
        squares = (means - means.mean(1, keepdims=True)) ** 2 + np.square(draws["noise"], dtype=float)
        return {"mean": by_prediction(means, samples).mean(2), "variance": by_prediction(squares, samples).mean(2)}

    def decision_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        """In the reference's predictive variances, and unbiased: the squared bias of the other's predictions; and that
        plus the variance that they have beyond the reference's."""
        ours = reference["mean"]
        theirs = other["mean"]
        our_variance, their_variance = ours.var(1, ddof=1), theirs.var(1, ddof=1)
        of_sampling = our_variance / ours.shape[1] + their_variance / theirs.shape[1]
        bias = (theirs.mean(1) - ours.mean(1)) ** 2 - of_sampling
        columns = np.stack([bias, bias + their_variance - our_variance], axis=1)
        return {"shift": (columns / again["variance"].mean(1, keepdims=True)).mean(2)}

    def errors(self, decisions: Draws, targets: np.ndarray) -> np.ndarray:
        return np.abs(decisions["mean"] - targets.reshape(len(targets), 1, -1)).mean(1)

    def epistemic(self, draws: Draws) -> np.ndarray:
        return sample_variance(draws["mean"])

    def check_targets(self, targets: torch.Tensor, draws: Draws) -> None:
        outputs = draws["outputs"].shape[2]
        if outputs != self.outputs_a_target * (width := targets[0].numel()):
            raise InputError(
                f"for a regression on {width} targets the network must give {self.outputs_a_target * width} outputs, "
                f"not {outputs}; for one that gives only the means, leave out `task`"
            )

    def blind_nll(self, known: np.ndarray, targets: np.ndarray) -> float:
        known, targets = (each.reshape(len(each), -1) for each in (known, targets))
        return float(-stats.norm.logpdf(targets, known.mean(0), known.std(0).clip(1e-30)).sum(1).mean())

    def uncertainty(self, statistics: Statistics) -> np.ndarray:
        return np.sqrt(statistics["epistemic"].mean(1) + statistics["aleatoric"])

    def bounded_loss(self, draws: Draws, targets: np.ndarray, known: np.ndarray) -> np.ndarray:
        errors = np.abs(draws["mean"] - targets.reshape(len(targets), 1, -1))
        return (errors / np.array(target_spread(torch.from_numpy(known)))).clip(max=1).mean(2)

    def statistics(self, draws: Draws, targets: np.ndarray) -> Statistics:
        """The predictive distribution is the equal mixture of the samples' Gaussians."""
        mean, noise = draws["mean"].astype(float), draws["noise"].astype(float)
        y = targets.reshape(len(targets), 1, -1)
        samples = mean.shape[1]
        spread = sum(_mean_distance(mean - mean[:, [k]], np.hypot(noise, noise[:, [k]])) for k in range(samples))
        errors = mean.mean(1) - y[:, 0]
        levels = np.abs(2 * special.ndtr((y - mean) / noise).mean(1) - 1)
        return {
            "absolute_error": np.abs(errors).mean(1),
            "squared_error": (errors**2).mean(1),
            "nll": mixture_nll(stats.norm.logpdf(y, mean, noise).sum(2)),
            "crps": (_mean_distance(y - mean, noise) - spread / (2 * samples)).mean(1),
            "coverage": (levels[..., None] <= LEVELS).mean(1),
            "epistemic": sample_variance(mean),
            "aleatoric": (noise**2).mean((1, 2)),
        }

    def scores(self, statistics: Statistics) -> dict[str, float]:
        coverage = statistics["coverage"].mean(0)
        return {
            "mae": statistics["absolute_error"].mean(),
            "rmse": np.sqrt(statistics["squared_error"].mean()),
            "nll": statistics["nll"].mean(),
            "crps": statistics["crps"].mean(),
            "calibration_error": np.abs(coverage - LEVELS).mean(),
            "coverage_90": coverage[LEVELS == 0.9].item(),
            "mae_at_80": at_coverage(statistics["absolute_error"], self.uncertainty(statistics)),
            "epistemic_std": np.sqrt(statistics["epistemic"].mean()),
            "aleatoric_std": np.sqrt(statistics["aleatoric"].mean()),
        }

    def _gaussian(self, outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if outputs.shape[1] % 2:
            raise InputError(f"regression needs a mean and a noise level a target, not {outputs.shape[1]} outputs")
        mean, raw = at_least_single(outputs).chunk(2, dim=1)
        return self.shift + self.scale * mean, self.scale * (nn.functional.softplus(raw) + _LEAST_NOISE)


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedNoise(Regression):
    """For a network that gives the D means alone. Each target has one `noise` level for all inputs: the root mean
    square error of the batch in training, and of the validation set afterwards."""

    noise: tuple[float, ...] = (1.0,)
    spread: tuple[float, ...] = (1.0,)  # of each target; its noise is at least a thousandth of it
    outputs_a_target = 1

    @classmethod
    def standardising(cls, targets: torch.Tensor, unit: str) -> "SharedNoise":
        """For a network whose outputs are in units of these targets' standard deviation, about their mean."""
        return cls(
            shift=float(targets.mean()), scale=float(targets.std()) or 1.0, unit=unit, spread=target_spread(targets)
        )

    def loss(self, network: nn.Module, batch: Examples, examples: int) -> torch.Tensor:
        mean, _ = self._gaussian(output_of(network, batch.inputs))
        squares = (batch.targets.reshape(mean.shape) - mean).square()
        variance = squares.detach().mean(0) + (_LEAST_NOISE * mean.new_tensor(self.spread)) ** 2
        return (squares / variance + (2 * math.pi * variance).log()).sum(1) / 2

    def fitted(self, network: nn.Module, held_out: Data) -> Task:
        drawn = draw_blocks(network, in_blocks(held_out, network, self, 10), 10, self, 0)
        squares = sum(
            ((draws["mean"].mean(1) - block.targets.numpy().reshape(len(block), -1)) ** 2).sum(0)
            for block, draws in drawn
        )
        noise = np.sqrt(squares / len(held_out)) + _LEAST_NOISE * np.array(self.spread)
        return replace(self, noise=tuple(noise.tolist()))

    def _gaussian(self, outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = at_least_single(outputs)
        return self.shift + self.scale * outputs, outputs.new_tensor(self.noise).expand_as(outputs)


def _predictive_scale(reference: Draws, other: Draws) -> np.ndarray:
    x, y = reference["mean"].astype(float), other["mean"].astype(float)
    noise = sum((draws["noise"].astype(float) ** 2).mean(1) for draws in (reference, other))
    return distance_scale((x.var(1, ddof=1) + y.var(1, ddof=1) + noise) / 2, y.mean(1) - x.mean(1), x.shape[1])


def _mean_distance(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """E|N(mean, std^2)|, averaged over the samples."""
    z = torch.from_numpy(mean / std)  # torch's erf is several times as fast as scipy's
    folded = z * torch.erf(z / math.sqrt(2)) + math.sqrt(2 / math.pi) * torch.exp(-z.square() / 2)
    return (std * folded.numpy()).mean(1)


def target_spread(targets: torch.Tensor) -> tuple[float, ...]:
    """Each target's standard deviation. For one that does not vary it is its size, or failing that 1."""
    columns = targets.double().reshape(len(targets), -1)
    stds, sizes = columns.std(0, correction=0).tolist(), columns.abs().mean(0).tolist()
    return tuple(std or size or 1.0 for std, size in zip(stds, sizes, strict=True))
