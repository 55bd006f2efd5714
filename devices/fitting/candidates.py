"""The choices that a fit takes, and the table of families that it tries."""

from typing import Literal

import numpy as np
from pydantic import Field, field_validator
from scipy import special

from devices.cards.sections import Origin
from devices.errors import InputError
from devices.fitting.likelihood import Candidate, Coordinate, Fitted, Parametric, outlier_mass
from devices.settings import Settings, unknown
from devices.shapes.law import Floats
from devices.shapes.mixture import Mixture
from devices.shapes.shape import Shape

_STEPS = 300


class Empirical:
    """Overlapping Gaussians at the readings' quantiles, each about as wide as their spacing, with fitted weights.

    Past the last reading the density falls as the outermost Gaussians do: the tails are Gaussian, by assumption.
    """

    family = "empirical"
    size = 32

    def fit(self, edges: Floats, counts: Floats, start: Fitted | None = None) -> Fitted:
        means, stds = self._components(edges, counts)
        masses = np.diff(special.ndtr((edges[:, None] - means) / stds), axis=0).clip(0)
        weights = np.full(len(means), 1 / len(means))
        stray = outlier_mass(edges)
        for _ in range(_STEPS):  # expectation maximisation
            weights *= (counts / (masses @ weights + stray)) @ masses
            weights /= weights.sum()
        used = weights > 1e-9
        mean, variance, _, _ = Mixture(weights[used] / weights[used].sum(), means[used], stds[used]).moments()
        std = variance**0.5
        parameters = np.stack([weights, (means - mean) / std, stds / std], axis=1)[used]
        return Fitted(Shape(self.family, tuple(parameters.ravel().tolist())), mean, std, weights)

    def _components(self, edges: Floats, counts: Floats) -> tuple[Floats, Floats]:
        reads = counts.sum()
        reach = -special.ndtri(min(0.1, 2 / reads))
        number = int(np.clip(reads ** (1 / 3), 5, self.size))
        # Half of the knots follow the tails, and half the bulk.
        levels = [*special.ndtr(np.linspace(-reach, reach, number)), *np.linspace(0, 1, number // 2 + 2)[1:-1]]
        centres = (edges[1:] + edges[:-1]) / 2
        means = np.unique(np.quantile(centres, levels, weights=counts, method="inverted_cdf"))
        gaps = np.diff(means, prepend=means[0], append=means[-1])
        stds = np.maximum((gaps[1:] + gaps[:-1]) / 2, 0.01)
        return np.append(means, [0, 0]), np.append(stds, [1, 2.5])


def _logarithmic(name: str, low: float, high: float, *starts: float) -> Coordinate:
    return Coordinate(name, np.log(low), np.log(high), tuple(np.log(starts)))


def _peaked(family: str) -> Parametric:
    coordinates = _logarithmic("B", 1e-3, 1e2, 0.01, 0.04, 0.15, 0.5, 2), Coordinate("SHARE", 0, 1, (0.3, 0.7, 0.98))
    return Parametric(family, coordinates, lambda free: np.array([np.exp(free[0]), free[1]]))


def _mixture(components: int) -> Parametric:
    """Each further component is placed against the first."""
    coordinates = (
        _logarithmic("WEIGHT", 1e-4, 1e4, 0.1, 0.8),
        Coordinate("MEAN", -100, 100, (-9, -3.5, 0.1, 3.5, 9)),
        _logarithmic("STD", 0.03, 30, 1, 2.5),
    )

    def parameters(free: Floats) -> Floats:
        log_weights, means, log_stds = np.concatenate([np.zeros(3), free]).reshape(-1, 3).T
        weights = np.exp(log_weights) / np.exp(log_weights).sum()
        stds = np.exp(log_stds)
        mean, variance, _, _ = Mixture(weights, means, stds).moments()
        return np.stack([weights, (means - mean) / variance**0.5, stds / variance**0.5], axis=1)[
            means.argsort()
        ].ravel()

    return Parametric("mixture", coordinates * (components - 1), parameters)


_SIGMA = _logarithmic("SIGMA", 0.005, 3, 0.05, 0.3, 0.9)
CANDIDATES: dict[str, Candidate] = {
    "gaussian": Parametric("gaussian"),
    "laplace": Parametric("laplace"),
    "student-t": Parametric("student-t", (_logarithmic("DF", 0.5, 300, 1, 4, 30),), lambda free: 2 + np.exp(free)),
    "lognormal": Parametric("lognormal", (_SIGMA,), np.exp),
    "mirrored-lognormal": Parametric("mirrored-lognormal", (_SIGMA,), np.exp),
    "cusp": _peaked("cusp"),
    "bell": _peaked("bell"),
    "mixture of 2": _mixture(2),
    "mixture of 3": _mixture(3),
    "empirical": Empirical(),
}


class Options(Settings):
    """kind: what was measured.
    family: a family to use in place of the best.
    detrend, window: when to remove drift and jumps, and the number of reads beyond which a change counts as one.
    settle: reads to drop from the start of each trace.
    cell_kind: the card's kind, in place of the one that the states suggest.
    std_curve: let the std follow conductance even with one cell a state.
    levels: how many conductances a device can be set to.
    cell_output: for products, the ideal output of one cell at full conductance and full input.
    origin: where the readings came from, for the card.
    """

    kind: Literal["read-noise", "programming", "relaxation", "pulse-ramp", "iv-sweep", "products"] = "read-noise"
    family: str | None = None
    detrend: Literal["auto", "always", "none"] = "auto"
    window: int | None = Field(default=None, ge=20)
    settle: int = Field(default=0, ge=0)
    cell_kind: Literal["tunable", "intrinsic"] | None = None
    std_curve: bool = False
    levels: int | None = Field(default=None, ge=2, le=2**24)
    origin: Origin = "measured"
    name: str | None = None
    seed: int = Field(default=0, ge=0)
    cell_output: float | None = Field(default=None, gt=0)

    @field_validator("family")
    @classmethod
    def _known(cls, family: str | None) -> str | None:
        families = list(dict.fromkeys(candidate.family for candidate in CANDIDATES.values()))
        if family is not None and family.lower() not in families:
            raise InputError(unknown("family", family, families))
        return family and family.lower()
