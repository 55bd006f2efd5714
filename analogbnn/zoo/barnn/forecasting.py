"""Forecasting by rolling out a network that takes one step."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import special, stats
from torch import nn

from analogbnn.display.content import Chart, Panel, Series
from analogbnn.display.labels import score_name
from analogbnn.nn.batches import beside
from analogbnn.nn.examples import Data, Examples
from analogbnn.nn.randomness import sampling
from analogbnn.report.study.task_panels import task_panels
from analogbnn.stats.divergences import MARGIN, energy_distances
from analogbnn.stats.tally import Terms
from analogbnn.studies.results import Study
from analogbnn.tasks.likelihoods import distance_terms
from analogbnn.tasks.task import Draws, Statistics, Task, sample_variance
from analogbnn.zoo.barnn.barnn import step_of
from devices.errors import InputError

_SHOWN, _MEMBERS_SHOWN = ("rmse", "nll", "calibration_error"), 6
_LEVELS, _DIVERGED, _LEAST_NOISE = np.arange(1, 10) / 10, 1e6, 1e-5


@dataclass(frozen=True, eq=False, kw_only=True)
class Forecasting(Task):
    """The network gives the mean of the next state. That plus noise is fed back, for `horizon` steps.

    Targets are (steps, state). Every `stride`-th value of a state is kept, counted from its end. The `noise` has one
    std, or one for each value: the batch's one-step error in training, and the validation set's afterwards.
    `kl_weight` is on a Barnn's KL.
    """

    horizon: int
    stride: int = 1
    noise: float | tuple[float, ...] = 0.01
    kl_weight: float = 1.0
    predictive_measure = "energy distance"
    predictive_margin = MARGIN

    def __post_init__(self) -> None:
        if not (
            self.horizon >= 1
            and self.stride >= 1
            and 0 < np.min(self.noise) <= np.max(self.noise) < math.inf
            and 0 <= self.kl_weight < math.inf
        ):
            raise InputError(
                "horizon and stride must be at least 1, noise above 0, kl_weight not negative, and all finite"
            )

    def loss(self, network: nn.Module, batch: Examples, examples: int) -> torch.Tensor:
        predicted, divergence = step_of(network, batch.inputs)
        squares = (predicted - batch.targets[:, 0]).flatten(1).square()
        variance = squares.detach().mean(0) + _LEAST_NOISE**2
        return (squares / variance + (2 * math.pi * variance).log()).sum(1) / 2 + self.kl_weight * divergence

    def fitted(self, network: nn.Module, held_out: Data) -> Task:
        """The part of the one-step error that the network's own spread does not cover."""
        trajectories = [torch.cat([part.inputs[:, None], part.targets], dim=1) for part in held_out.parts()]
        states = beside(network, torch.cat(trajectories))
        with sampling(network, 0):
            first, second = (network(states[:, :-1].flatten(0, 1)) - states[:, 1:].flatten(0, 1) for _ in range(2))
        error = (first * second).mean(0).abs()
        spread = (first - second).square().mean(0) / 2
        variance = (error - spread).maximum(0.01 * error) + _LEAST_NOISE**2
        return replace(self, noise=tuple(variance.sqrt().flatten().tolist()))

    def rollout(self, network: nn.Module, states: torch.Tensor) -> torch.Tensor:
        """One member of the ensemble for each state: each step's mean, as (states, steps, kept values)."""
        if not states.isfinite().all() or np.size(self.noise) not in (1, states[0].numel()):
            raise InputError(f"the states must be finite, and noise must be one std or {states[0].numel()}")
        steps = []
        limit = _DIVERGED * max(1.0, float(states.abs().max()))
        for step in range(1, self.horizon + 1):
            if (following := network(states)).shape != states.shape:
                raise InputError(
                    f"a step must keep the state's shape, {tuple(states.shape)}, not give {tuple(following.shape)}"
                )
            if not (states := following).abs().max() < limit:
                raise InputError(f"the rollout diverged at step {step} of {self.horizon}; train longer, or shorten it")
            steps.append(self._kept(states))
            states = states + (states.new_tensor(self.noise) * torch.randn_like(states).flatten(1)).view_as(states)
        return torch.stack(steps, dim=1)

    def predict(self, network: nn.Module, inputs: torch.Tensor) -> None:
        self.rollout(network, inputs)

    def draw(self, network: nn.Module, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        means = self.rollout(network, inputs)
        noise = means.new_tensor(self._kept_noise) * torch.randn_like(means)
        return {"outputs": means.flatten(1), "predictive": (means + noise).flatten(1)}

    def predictive_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        return distance_terms(energy_distances(reference["predictive"], other["predictive"]))

    def statistics(self, draws: Draws, targets: np.ndarray) -> Statistics:
        """By step. The forecast is the Gaussian with the members' mean, and their variance plus the noise's.

        That is the law of total variance for one step, so the epistemic part includes the earlier steps' noise.
        """
        members = draws["outputs"].astype(float)
        truth = self.truth(targets)
        errors = members.mean(1).reshape(truth.shape) - truth
        epistemic = sample_variance(members).reshape(truth.shape)
        stds = np.sqrt(epistemic + self._kept_noise**2)
        levels = special.erf(np.abs(errors) / stds / np.sqrt(2))
        return {
            "squared_error": (errors**2).mean(2),
            "nll": -stats.norm.logpdf(errors, 0, stds).mean(2),
            "epistemic": epistemic.mean(2),
            "coverage": (levels[..., None] <= _LEVELS).mean(2),
        }

    def scores(self, statistics: Statistics) -> dict[str, float]:
        coverage = statistics["coverage"].mean((0, 1))
        return {
            "rmse": np.sqrt(statistics["squared_error"].mean()),
            "nll": statistics["nll"].mean(),
            "calibration_error": np.abs(coverage - _LEVELS).mean(),
            "coverage_90": coverage[-1],
            "epistemic_std": np.sqrt(statistics["epistemic"].mean()),
            "aleatoric_std": np.sqrt((self._kept_noise**2).mean()),
        }

    def scores_by_step(self, statistics: Statistics) -> list[dict[str, float]]:
        return [
            self.scores({name: each[:, [step]] for name, each in statistics.items()}) for step in range(self.horizon)
        ]

    def scores_by_members(self, draws: Draws, targets: np.ndarray) -> dict[int, dict[str, float]]:
        """For a few sizes of the ensemble."""
        sizes = np.unique(np.geomspace(2, draws["outputs"].shape[1], 7).round().astype(int))
        return {size: self.scores(self.statistics({"outputs": draws["outputs"][:, :size]}, targets)) for size in sizes}

    @property
    def _kept_noise(self) -> np.ndarray:
        return np.atleast_1d(self.noise)[:: -self.stride][::-1].copy()

    def _kept(self, states: torch.Tensor) -> torch.Tensor:
        return states.flatten(1)[:, (states[0].numel() - 1) % self.stride :: self.stride]

    def truth(self, targets: np.ndarray) -> np.ndarray:
        if targets.shape[1] < self.horizon:
            raise InputError(f"the targets hold {targets.shape[1]} steps, fewer than the horizon of {self.horizon}")
        return targets.reshape(*targets.shape[:2], -1)[:, : self.horizon, :: -self.stride][..., ::-1]


@task_panels.register
def _forecasts(task: Forecasting, result: Study) -> list[Panel]:
    assert result.targets is not None
    steps = np.arange(1, task.horizon + 1)
    truth = task.truth(result.targets)
    by_step = {
        name: dict(zip(steps, task.scores_by_step(side.statistics), strict=True)) for name, side in result.sides.items()
    }
    by_size = {name: task.scores_by_members(side.draws, result.targets) for name, side in result.sides.items()}

    def chart(score: str, x_label: str, curves: dict[str, dict]) -> Chart:
        series = [
            Series(
                name,
                [*each],
                [scores[score] for scores in each.values()],
                "line" if curves is by_step else "markers",
                colour,
            )
            for colour, (name, each) in enumerate(curves.items())
        ]
        return Chart(score_name(score), x_label, "", series)

    members = [
        Series("" if number else name, steps, member.reshape(truth.shape[1:])[:, 0], "thin", colour)
        for colour, (name, side) in enumerate(result.sides.items())
        for number, member in enumerate(side.draws["outputs"][0, :_MEMBERS_SHOWN])
    ]
    example = Chart(
        "One value of one forecast", "step", "value", [*members, Series("truth", steps, truth[0, :, 0], "dashed")]
    )
    along = [chart(score, "step", by_step) for score in (*_SHOWN, "epistemic_std")]
    return [
        Panel("Along the rollout", "The NLL is that of one value.", [*along, example]),
        Panel("Against the ensemble's size", "Over the whole rollout.", [chart(s, "members", by_size) for s in _SHOWN]),
    ]
