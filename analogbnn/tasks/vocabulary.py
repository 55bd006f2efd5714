"""What a sample keeps of a distribution over a vocabulary, which is too large to keep whole.

Groups are the sums over token numbers modulo 128. Probes are an importance sample of the tokens: with token t drawn
K times from m, the sum of f(p_t / (K m_t)) over the probes is an unbiased estimate of the sum of f(p_t) over the whole
vocabulary, for any f that scales with p, as the terms of a total variation and of a mutual information do.
"""

from typing import NamedTuple

import numpy as np
import torch

from analogbnn.tasks.task import by_prediction

GROUPS, PROBES, LIKELIEST = 128, 128, 16


class Probes(NamedTuple):
    """Both are (..., probes): token numbers, and 1 / (K m_t)."""

    tokens: torch.Tensor
    weights: torch.Tensor

    @classmethod
    def of(cls, probabilities: torch.Tensor, generator: torch.Generator) -> "Probes":
        """For the reference's probabilities of (tokens, vocabulary). A small vocabulary is kept whole.

        Errors are about in proportion to p, and half of m follows its root, so that the tail is reached too. The probes
        lie evenly on m's distribution function, from a random start.
        """
        positions, size = probabilities.shape
        if size <= PROBES:
            return cls(torch.arange(size).expand(positions, -1), torch.ones(positions, size))
        roots = probabilities.sqrt()
        density = (probabilities + roots.div_(roots.sum(1, keepdim=True))).div_(2).cpu()
        cumulative = density.cumsum(1, dtype=torch.float64)
        marks = (torch.arange(PROBES) + torch.rand(positions, 1, generator=generator, dtype=torch.float64)) / PROBES
        tokens = torch.searchsorted(cumulative, marks * cumulative[:, -1:]).clamp_(max=size - 1)
        return cls(tokens, 1 / (PROBES * density.gather(1, tokens).clamp_min(1e-30)))

    def read(self, probabilities: torch.Tensor) -> torch.Tensor:
        """p_t / (K m_t)"""
        return probabilities.gather(-1, self.tokens.to(probabilities.device)) * self.weights.to(probabilities)


def with_the_rest(probed: np.ndarray) -> np.ndarray:
    """With one more class that brings the sum to 1, so that mass which moves to where no probe is still counts. It can
    only raise a total variation."""
    probed = probed.astype(float)
    return np.concatenate([probed, 1 - probed.sum(-1, keepdims=True)], axis=-1)


def group_logits(probabilities: torch.Tensor) -> torch.Tensor:
    """Centred, from (..., vocabulary) to (..., groups)."""
    size = probabilities.shape[-1]
    groups = min(GROUPS, size)
    whole = size // groups * groups
    grouped = probabilities[..., :whole].unflatten(-1, (-1, groups)).sum(-2)
    grouped[..., : size - whole] += probabilities[..., whole:]
    logits = grouped.clamp_min_(1e-30).log_()
    return logits - logits.mean(-1, keepdim=True)


def likeliest_of_mean(tokens: np.ndarray, probabilities: np.ndarray, samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Each prediction's likeliest token, and its mean probability, as (inputs, predictions, positions).

    The arguments hold each sample's likeliest tokens, as (inputs, all samples, positions, LIKELIEST). A token counts
    as 0 in a sample that does not list it.
    """

    def candidates(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(by_prediction(values, samples)).movedim(2, 3).flatten(3)

    ordered, order = candidates(tokens).sort(dim=3)
    places = torch.searchsorted(ordered.contiguous(), ordered.contiguous())  # where each token first stands
    shares = candidates(probabilities).gather(3, order) / samples
    largest, place = torch.zeros_like(shares).scatter_add_(3, places, shares).max(3, keepdim=True)
    return ordered.gather(3, place)[..., 0].numpy(), largest[..., 0].numpy()
