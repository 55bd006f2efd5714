"""Writing molecules one token at a time."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import nn

from analogbnn.nn.examples import Examples
from analogbnn.stats.tally import Terms
from analogbnn.stats.total_variation import VARIATION_MARGIN, variation_terms
from analogbnn.tasks.likelihoods import (
    binned,
    binned_calibration_error,
    mixture_nll,
)
from analogbnn.tasks.task import Draws, Statistics, Task
from analogbnn.zoo.barnn.barnn import shared_variances, step_of
from analogbnn.zoo.barnn.smiles_data import END, LONGEST, quality, text_of
from devices.errors import InputError

_WRITTEN, _COMPARED = 1000, (4, 12, 20)


class Writer(nn.Module):
    """Around a `step` that takes (token, memory) and gives (logits, memory). END also stands before the first token."""

    def __init__(self, step: nn.Module) -> None:
        super().__init__()
        self.step = step

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Each token's logits, given the true ones before it."""
        return torch.stack([logits for logits, _ in self.steps(tokens)], dim=1)

    def steps(self, tokens: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        memory = None
        for previous in nn.functional.pad(tokens, (1, 0), value=END).T[
            : max(_COMPARED[-1], int((tokens != END).sum(1).max())) + 1
        ]:
            (logits, memory), divergence = step_of(self.step, previous, memory)
            yield logits, divergence

    def write(self, count: int) -> torch.Tensor:
        tokens = [torch.full((count,), END, device=next(self.parameters()).device)]
        memory = None
        for _ in range(LONGEST):
            logits, memory = self.step(tokens[-1], memory)
            tokens.append(torch.multinomial(logits.softmax(1), 1)[:, 0])
        return torch.stack(tokens[1:], dim=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Molecules(Task):
    """For a `Writer`. The outputs that are compared are the centred logits at three places of a known molecule."""

    kl_weight: float = 1.0
    predictive_measure = "total variation"
    predictive_margin = VARIATION_MARGIN

    def loss(self, network: Any, batch: Examples, examples: int) -> torch.Tensor:
        with shared_variances(network):
            logits, divergences = (torch.stack(each, dim=1) for each in zip(*network.steps(batch.inputs), strict=True))
        wanted, counted = _wanted(batch.inputs, logits)
        each = nn.functional.cross_entropy(logits.mT, wanted, reduction="none") + self.kl_weight * divergences
        return (each * counted).sum(1)

    def draw(self, network: nn.Module, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        logits = network(inputs)
        wanted, counted = _wanted(inputs, logits)
        stated, best = logits.softmax(2).max(2)
        compared = logits[:, _COMPARED]
        return {
            "outputs": (compared - compared.mean(2, keepdim=True)).flatten(1),
            "log_likelihood": (logits.log_softmax(2).gather(2, wanted[..., None])[..., 0] * counted).sum(1),
            "binned": binned(stated, best == wanted, counted),
        }

    def predictive_terms(self, reference: Draws, other: Draws, again: Draws) -> Terms:
        def by_place(logits: np.ndarray) -> np.ndarray:
            return special.softmax(logits.reshape(*logits.shape[:2], len(_COMPARED), -1), axis=3)

        return variation_terms(*(by_place(draws["outputs"].astype(float)) for draws in (reference, other, again)))

    def statistics(self, draws: Draws, targets: np.ndarray) -> Statistics:
        return {"nll": mixture_nll(draws["log_likelihood"]), "binned": draws["binned"].mean(1)}

    def scores(self, statistics: Statistics) -> dict[str, float]:
        counts, _, right = statistics["binned"].sum((0, 2), dtype=float)
        return {
            "accuracy": right / counts,
            "nll": statistics["nll"].sum() / counts,
            "calibration_error": binned_calibration_error(statistics["binned"]),
        }

    def generation(self, network: Any, known: Examples | None) -> dict[str, float | str]:
        written = text_of(network.write(_WRITTEN))
        try:
            return {**quality(written, text_of(known.inputs) if known else []), "an example": written[0]}
        except InputError as missing:  # the rest of the run stands without these figures
            warnings.warn(str(missing), stacklevel=2)
            return {"validity": str(missing), "an example": written[0]}


def _wanted(tokens: torch.Tensor, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The tokens, and which of them count: up to the first END."""
    places = torch.arange(logits.shape[1], device=tokens.device)
    return tokens[:, : len(places)], places <= (tokens != END).sum(1, keepdim=True)
