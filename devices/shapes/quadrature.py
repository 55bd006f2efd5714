"""Integrals over a shape: Gaussian quadrature, entropy, and KL to a prior."""

import numbers
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special

from devices.errors import InputError
from devices.shapes.law import Floats

if TYPE_CHECKING:
    from devices.shapes.shape import Shape

MAX_NODES = 64
_RAREST = 1e-200
_WEIGHTS_A_CHUNK = 256


@dataclass(frozen=True)
class Rule:
    """E f(e) is about `weights @ f(nodes)`, exactly so for polynomials up to `degree`."""

    nodes: Floats
    weights: Floats
    degree: int


def rule(shape: "Shape", n: int) -> Rule:
    if not isinstance(n, numbers.Integral) or not 1 <= n <= MAX_NODES:
        raise InputError(f"a rule has from 1 to {MAX_NODES} nodes, not {n!r}")
    x, mass = shape.atoms or _fine_rule(shape)
    if len(x) <= n:
        return Rule(x, mass, 2 * n - 1)
    if not _has_moment(x, mass, 2 * n - 1):
        return _equal_masses(x, mass, n)
    # Lanczos gives the recurrence of the orthogonal polynomials without forming moments, which lose all precision.
    basis = [np.sqrt(mass)]
    diagonal = []
    beside = []
    for _ in range(n):
        following = x * basis[-1]
        diagonal.append(basis[-1] @ following)
        for earlier in basis * 2:
            following -= (earlier @ following) * earlier
        beside.append(linalg.norm(following))
        basis.append(following / beside[-1])
    nodes = linalg.eigvalsh_tridiagonal(diagonal, beside[:-1]) if n > 1 else np.array(diagonal)
    # From the polynomials, a far node's tiny weight keeps its relative precision; from an eigenvector it would not.
    polynomials = [np.zeros(n), np.ones(n)]
    for k in range(n - 1):
        polynomials.append(((nodes - diagonal[k]) * polynomials[-1] - beside[k - 1] * polynomials[-2]) / beside[k])
    return Rule(nodes, 1 / np.square(polynomials).sum(0), 2 * n - 1)


@lru_cache(maxsize=32)
def entropy(shape: "Shape") -> float:
    if shape.atoms is not None:
        raise InputError(
            f"{shape} is discrete: it has no density, so its differential entropy is minus infinity and its KL to a "
            "continuous prior is infinite"
        )
    x, mass = _fine_rule(shape)
    return float(-mass @ np.log(shape.pdf(x)))


def kl(
    shape: "Shape", mean: ArrayLike, std: ArrayLike, prior_std: ArrayLike, prior_weights: ArrayLike | None
) -> Floats:
    mean, std = np.broadcast_arrays(np.asarray(mean, dtype=float), np.asarray(std, dtype=float))
    stds = np.atleast_1d(np.asarray(prior_std, dtype=float))
    shares = np.ones_like(stds) if prior_weights is None else np.asarray(prior_weights, dtype=float)
    if shares.shape != stds.shape or not all((each > 0).all() for each in (std, stds, shares)):
        raise InputError("std, prior_std and prior_weights must be above 0, with one weight for each prior_std")
    shares = shares / shares.sum()
    widest = stds.max()
    # Against the widest Gaussian alone it is a closed form. What the others add is bounded, and is integrated.
    alone = np.log(widest * np.sqrt(2 * np.pi) / std) - entropy(shape) + (mean**2 + std**2) / (2 * widest**2)
    if len(stds) == 1:
        return alone
    own = _knots(shape, 1e-14, 40)
    of_prior = np.outer(stds, np.linspace(-9, 9, 49)).ravel()
    added = np.empty(mean.size)
    for start in range(0, mean.size, _WEIGHTS_A_CHUNK):
        m, s = (each.ravel()[start : start + _WEIGHTS_A_CHUNK, None] for each in (mean, std))
        knots = np.concatenate([np.tile(own, (len(m), 1)), ((of_prior - m) / s).clip(own[0], own[-1])], axis=1)
        x, width = _panels(np.sort(knots, axis=1), 6)
        exponents = (m + s * x)[..., None] ** 2 / 2 * (widest**-2 - stds**-2.0)
        added[start : start + len(m)] = (
            width * shape.pdf(x) * np.log(np.exp(exponents) @ (shares * widest / stds))
        ).sum(1)
    return alone - added.reshape(mean.shape)


@lru_cache(maxsize=32)
def _fine_rule(shape: "Shape") -> tuple[Floats, Floats]:
    x, width = _panels(_knots(shape, _RAREST, 400), 12)
    with np.errstate(all="ignore"):
        mass = width * shape.pdf(x)
    used = np.isfinite(mass) & (mass > 0)
    return x[used], mass[used] / mass[used].sum()


def _knots(shape: "Shape", rarest: float, count: int) -> Floats:
    """Quantiles, so that each panel holds a smooth piece of the density, and even steps, for the gaps between modes."""
    tail = np.concatenate([np.geomspace(rarest, 0.02, count), np.linspace(0.02, 0.5, count // 4)])
    with np.errstate(all="ignore"):
        knots = np.concatenate([shape.ppf(tail), shape.isf(tail), np.linspace(shape.ppf(1e-4), shape.isf(1e-4), count)])
    return np.unique(knots[np.isfinite(knots)])


def _panels(knots: Floats, order: int) -> tuple[Floats, Floats]:
    """Gauss-Legendre nodes and weights on each interval, along the last axis."""
    nodes, weights = special.roots_legendre(order)
    half = np.diff(knots)[..., None] / 2
    flat = (*knots.shape[:-1], -1)
    return (knots[..., :-1, None] + half * (1 + nodes)).reshape(flat), (half * weights).reshape(flat)


def _has_moment(x: Floats, mass: Floats, order: int) -> bool:
    """It has if the outermost panels on each side add nothing to it."""
    shares = special.softmax(np.log(mass) + order * np.log(np.abs(x) + 1e-300))
    outer = (np.arange(len(x)) < 120) | (np.arange(len(x)) >= len(x) - 120)
    return bool(shares[outer & (mass < 1e-20)].sum() < 1e-9)


def _equal_masses(x: Floats, mass: Floats, n: int) -> Rule:
    """The means of n stretches of probability that narrow towards the tails, spread to the shape's variance."""
    stretch = np.searchsorted(np.cumsum(special.roots_legendre(n)[1])[:-1] / 2, np.cumsum(mass) - mass / 2)
    weights = np.bincount(stretch, mass).astype(float)
    nodes = np.bincount(stretch, mass * x)[weights > 0] / weights[weights > 0]
    weights = weights[weights > 0]
    nodes -= weights @ nodes
    return Rule(nodes / np.sqrt(weights @ nodes**2), weights, 2)
