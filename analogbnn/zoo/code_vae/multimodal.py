"""Modelling several views of one thing with a CoDE-VAE."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from analogbnn.display.content import Panel
from analogbnn.nn.examples import Examples
from analogbnn.report.study.task_panels import IMPORTANCE_SAMPLED, coverage_chart, task_panels
from analogbnn.stats.divergences import MARGIN, energy_distances
from analogbnn.stats.tally import Terms
from analogbnn.studies.results import Study
from analogbnn.tasks.likelihoods import distance_terms, mixture_nll
from analogbnn.tasks.task import Draws, Statistics, Task
from analogbnn.zoo.code_vae.consensus import CodeVAE
from devices.errors import InputError

_SUBSETS_AN_INPUT = 4
LEVELS = np.arange(1, 10) / 10


@dataclass(frozen=True, eq=False, kw_only=True)
class Multimodal(Task):
    """For a `CodeVAE`. Over its K subsets, the loss is -sum_k pi_k ELBO_k + entropy_weight (ln K - H(pi)).

    The authors' `entropy_weight` of 1000 keeps pi near even. With the ln K the loss is a bound. Each input takes four
    random subsets, which leaves the loss unbiased. Draws start from the modalities that are `present`, by default all.
    """

    entropy_weight: float = 1000.0
    present: tuple[int, ...] | None = None
    needs_targets = False
    predictive_measure = "energy distance"
    predictive_margin = MARGIN

    def __post_init__(self) -> None:
        if not isinstance(self.entropy_weight, numbers.Real) or not 0 <= self.entropy_weight < math.inf:
            raise InputError(
                f"entropy_weight must be a finite number that is not negative, not {self.entropy_weight!r}"
            )

    def loss(self, network: nn.Module, batch: Examples, examples: int) -> torch.Tensor:
        return self.objective_of(network, batch.inputs)

    def objective_of(self, network: Any, inputs: torch.Tensor) -> torch.Tensor:
        """The loss of each input. Subsets are drawn from torch's generator, as dropout's masks are."""
        _check(network)
        x, means, stds = (
            each.repeat_interleave(_SUBSETS_AN_INPUT, dim=0) for each in (inputs, *network.experts(inputs)[:2])
        )
        log_shares = network.subset_logits.log_softmax(0)
        count = len(network.subsets)
        chosen = torch.randint(count, (len(x),), device=x.device)
        experts = means, stds, network.subsets[chosen]
        bounds = network.log_weight(x, network.latent(*network.fuse(*experts)), *experts)
        # Less the other inputs' mean, which changes no expectation, the gradient of the shares is far less noisy.
        level = ((bounds.sum() - bounds.view(len(inputs), -1).sum(1)) / max(len(x) - _SUBSETS_AN_INPUT, 1)).detach()
        weighted = (count * log_shares[chosen].exp()).view(len(inputs), -1) * (
            bounds.view(len(inputs), -1) - level[:, None]
        )
        return self.entropy_weight * (math.log(count) + log_shares.exp() @ log_shares) - weighted.mean(1) - level

    def draw(self, network: Any, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        """A weight needs the density that its latent came from, so that latent is a Gaussian one, drawn digitally."""
        _check(network)
        if not inputs.isfinite().all():
            raise InputError("scoring needs the true values of all modalities, even of those that are not present")
        experts = network.experts(inputs, self.present)
        mean, std = network.fuse(*experts)
        outputs = network.decode(network.latent(mean, std))
        levels = (((inputs - outputs) / network.noise).abs() / math.sqrt(2)).erf()
        return {
            "outputs": outputs,
            "predictive": outputs + network.noise * torch.randn_like(outputs),
            "code": mean,
            "log_weight": network.log_weight(inputs, mean + std * torch.randn_like(mean), *experts),
            "squared_error": (inputs - outputs).square().mean(1),
            "coverage": (levels[..., None] <= levels.new_tensor(LEVELS)).float().mean(1),
        }

    def predictive_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        return distance_terms(energy_distances(reference["predictive"], other["predictive"]))

    def statistics(self, draws: Draws, targets: np.ndarray) -> Statistics:
        means = {name: draws[name].mean(1) for name in ("squared_error", "coverage")}
        return means | {"nll": mixture_nll(draws["log_weight"])}

    def scores(self, statistics: Statistics) -> dict[str, float]:
        return {
            "nll": statistics["nll"].mean(),
            "reconstruction_error": statistics["squared_error"].mean(),
            "calibration_error": np.abs(statistics["coverage"].mean(0) - LEVELS).mean(),
        }


def _check(network: nn.Module) -> None:
    if not isinstance(network, CodeVAE):
        raise InputError(f"this task needs a CodeVAE, not a {type(network).__name__}")


@task_panels.register
def _multimodal(task: Multimodal, result: Study) -> list[Panel]:
    known = "all modalities" if task.present is None else f"the modalities {', '.join(map(str, task.present))}"
    text = f"Every modality is reconstructed from {known}. {IMPORTANCE_SAMPLED}"
    return [Panel("Calibration", text, [coverage_chart(result, LEVELS)])]
