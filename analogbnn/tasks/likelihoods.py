"""Log-likelihoods, and the figures of calibration and selective prediction that several tasks share."""

import numpy as np
import torch
from scipy import special

from analogbnn.stats.tally import Terms

_BINS = 10
COVERAGE = 0.8


def log_normal(z: torch.Tensor, mean: torch.Tensor | float = 0.0, std: torch.Tensor | float = 1.0) -> torch.Tensor:
    return torch.distributions.Normal(mean, std, validate_args=False).log_prob(z)


def mixture_nll(log_likelihoods: np.ndarray) -> np.ndarray:
    """-ln of the mean likelihood, from (examples, samples)."""
    return np.log(log_likelihoods.shape[1]) - special.logsumexp(log_likelihoods.astype(float), axis=1)


def distance_terms(distances: np.ndarray) -> Terms:
    """From distances of (inputs, coordinates)."""
    return {"average": distances.mean(1, keepdims=True), "worst output": distances}


def binned(stated: torch.Tensor, seen: torch.Tensor, counted: torch.Tensor) -> torch.Tensor:
    """From (examples, statements) to (examples, 3, bins): by the stated probability, the counts, and the sums of what
    was stated and seen."""
    bins = (stated * _BINS).long().clamp_(max=_BINS - 1)
    zeros = stated.new_zeros(len(stated), _BINS)
    parts = (counted.to(stated) * each for each in (1, stated, seen))
    return torch.stack([zeros.scatter_add(1, bins, each) for each in parts], dim=1)


def binned_calibration_error(each: np.ndarray) -> float:
    counts, stated, seen = each.sum(0, dtype=float)
    return np.abs(stated - seen).sum() / counts.sum()


def binned_reliability(each: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean stated probability and the observed frequency, in each bin that is not empty."""
    counts, stated, seen = each.sum(0)
    return stated[counts > 0] / counts[counts > 0], seen[counts > 0] / counts[counts > 0]


def at_coverage(values: np.ndarray, uncertainty: np.ndarray, coverage: float = COVERAGE) -> float:
    """The mean of the values over that share of the examples which has the least uncertainty."""
    return float(values[np.argsort(uncertainty, kind="stable")[: max(1, round(coverage * len(values)))]].mean())
