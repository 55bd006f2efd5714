"""Modelling binary data with a variational autoencoder.

Each objective takes (network, inputs, beta, size of the training set), and gives a loss for each input.
"""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import nn
from torch.nn import functional

from analogbnn.display.content import Panel
from analogbnn.nn.examples import Examples
from analogbnn.report.study.task_panels import IMPORTANCE_SAMPLED, binned_chart, task_panels
from analogbnn.stats.divergences import VARIATION_MARGIN, variation_terms
from analogbnn.stats.tally import Terms
from analogbnn.studies.results import Study
from analogbnn.tasks.likelihoods import (
    binned,
    binned_calibration_error,
    log_normal,
    mixture_nll,
)
from analogbnn.tasks.task import Draws, Statistics, Task
from devices.errors import InputError
from devices.settings import unknown

PARTICLES = 5
Objective = Callable[[Any, torch.Tensor, float, int], torch.Tensor]
_SIDE = 8


def log_likelihood(logits: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return -functional.binary_cross_entropy_with_logits(logits, x, reduction="none").flatten(1).sum(1)


def log_weight(network: Any, x: torch.Tensor, z: torch.Tensor, mean: torch.Tensor, std: torch.Tensor) -> torch.Tensor:
    """ln p(x | z) p(z) / q(z | x)"""
    return log_likelihood(network.decoder(z), x) + (log_normal(z) - log_normal(z, mean, std)).sum(1)


def _beta(network: Any, x: torch.Tensor, beta: float, examples: int) -> torch.Tensor:
    """-ln p(x | z) + beta KL(q || p)"""
    mean, std = network.encode(x)
    divergence = ((mean.square() + std.square() - 1) / 2 - std.log()).sum(1)
    return beta * divergence - log_likelihood(network.decoder(network.latent(mean, std)), x)


def _beta_tc(network: Any, x: torch.Tensor, beta: float, examples: int) -> torch.Tensor:
    """The negative ELBO, with beta - 1 more times the total correlation (Chen et al. 2018)."""
    mean, std = network.encode(x)
    z = network.latent(mean, std)
    return (beta - 1) * total_correlation(z, mean, std, examples) - log_weight(network, x, z, mean, std)


def total_correlation(z: torch.Tensor, mean: torch.Tensor, std: torch.Tensor, examples: int) -> torch.Tensor:
    """ln q(z) - sum_d ln q(z_d). In the mixture q, a sample's own example counts once, and the batch's others stand for
    the rest of the training set."""
    others = (examples - 1) / examples / max(len(z) - 1, 1)
    shares = z.new_full((len(z), len(z)), math.log(others)).fill_diagonal_(-math.log(examples))
    each = log_normal(z[:, None], mean, std)
    return (shares + each.sum(2)).logsumexp(1) - (shares[..., None] + each).logsumexp(1).sum(1)


def _importance_weighted(network: Any, x: torch.Tensor, beta: float, examples: int) -> torch.Tensor:
    """-ln of the mean weight of several samples (Burda, Grosse and Salakhutdinov 2016)."""
    repeated, mean, std = (each.repeat_interleave(PARTICLES, dim=0) for each in (x, *network.encode(x)))
    weights = log_weight(network, repeated, network.latent(mean, std), mean, std)
    return math.log(PARTICLES) - weights.view(len(x), PARTICLES).logsumexp(1)


OBJECTIVES: dict[str, Objective] = {
    "plain": lambda network, x, _, examples: _beta(network, x, 1.0, examples),
    "beta": _beta,
    "beta-tc": _beta_tc,
    "iwae": _importance_weighted,
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Autoencoding(Task):
    """For a `BidirectionalVAE` on values in [0, 1], with a Bernoulli likelihood. The targets are not used.

    `objective` is "plain", "beta", "beta-tc" or "iwae". `picture` is the (height, width) at which an input is shown.
    """

    objective: str = "plain"
    beta: float = 4.0
    picture: tuple[int, int] | None = None
    needs_targets = False
    predictive_measure = "total variation of a pixel"
    predictive_margin = VARIATION_MARGIN

    def __post_init__(self) -> None:
        if self.objective not in OBJECTIVES:
            raise InputError(unknown("objective", self.objective, list(OBJECTIVES)))
        if not isinstance(self.beta, numbers.Real) or not 0 <= self.beta < math.inf:
            raise InputError(f"beta must be a finite number that is not negative, not {self.beta!r}")

    def loss(self, network: nn.Module, batch: Examples, examples: int) -> torch.Tensor:
        return self.objective_of(network, batch.inputs, examples)

    def objective_of(self, network: nn.Module, inputs: torch.Tensor, examples: int) -> torch.Tensor:
        """The loss of each input of a batch, out of a training set of that many `examples`."""
        _check(network, inputs)
        if not isinstance(examples, numbers.Integral) or examples < max(2, len(inputs)):
            raise InputError(f"examples must be the size of the whole training set, not {examples!r}")
        return OBJECTIVES[self.objective](network, inputs, self.beta, examples)

    def draw(self, network: Any, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        """A weight needs the density that its latent came from, so that latent is a Gaussian one, drawn digitally."""
        _check(network, inputs)
        mean, std = network.encode(inputs)
        logits = network.decoder(network.latent(mean, std)).flatten(1)
        stated = logits.sigmoid()
        x = inputs.flatten(1)
        return {
            "outputs": logits,
            "code": mean,
            "log_weight": log_weight(network, inputs, mean + std * torch.randn_like(mean), mean, std),
            "squared_error": (stated - x).square().mean(1),
            "binned": binned(stated, x, torch.ones_like(x)),
        }

    def predictive_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        on = (special.expit(draws["outputs"].astype(float)) for draws in (reference, other, again))
        return variation_terms(*(np.stack([each, 1 - each], axis=3) for each in on))

    def statistics(self, draws: Draws, targets: np.ndarray) -> Statistics:
        weights = draws["log_weight"].astype(float)
        return {
            "nll": mixture_nll(weights),
            "negative_elbo": -weights.mean(1),
            "squared_error": draws["squared_error"].mean(1),
            "binned": draws["binned"].mean(1),
        }

    def scores(self, statistics: Statistics) -> dict[str, float]:
        return {
            "nll": statistics["nll"].mean(),
            "negative_elbo": statistics["negative_elbo"].mean(),
            "reconstruction_error": statistics["squared_error"].mean(),
            "calibration_error": binned_calibration_error(statistics["binned"]),
        }

    def pictures(self, network: Any, inputs: torch.Tensor) -> dict[str, np.ndarray]:
        if self.picture is None:
            return {}
        shown = inputs[torch.arange(_SIDE**2 // 2) % len(inputs)]
        ends = network.encode(shown[: 2 * _SIDE])[0]
        steps = torch.linspace(0, 1, _SIDE)[:, None].to(shown)
        between = torch.lerp(ends[:_SIDE, None], ends[_SIDE:, None], steps).flatten(0, 1)
        pairs = torch.stack([each.view(-1, _SIDE, *self.picture) for each in (shown, network(shown).sigmoid())], dim=1)
        found = {
            "Samples from the prior": network.generate(_SIDE**2).sigmoid(),
            "Test images over their reconstructions": pairs,
            "From one test image to another": network.decoder(between).sigmoid(),
        }
        return {title: mosaic(images.view(_SIDE, _SIDE, *self.picture)) for title, images in found.items()}


def mosaic(images: torch.Tensor) -> np.ndarray:
    """(down, across, height, width) as one picture."""
    return nn.functional.pad(images, (0, 1, 0, 1)).transpose(1, 2).flatten(2).flatten(0, 1).cpu().numpy()


def _check(network: nn.Module, inputs: torch.Tensor) -> None:
    if not all(hasattr(network, part) for part in ("encode", "latent", "decoder")):
        raise InputError(f"autoencoding needs a BidirectionalVAE, not a {type(network).__name__}")
    if not ((inputs >= 0) & (inputs <= 1)).all():
        raise InputError("the Bernoulli likelihood needs inputs from 0 to 1")


@task_panels.register
def _autoencoding(task: Autoencoding, result: Study) -> list[Panel]:
    chart = binned_chart(result, "stated probability", "share that is on")
    return [Panel("Calibration", f"Of a reconstruction's pixels. {IMPORTANCE_SAMPLED}", [chart])]
