"""The table of shape families."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from devices.errors import InputError
from devices.shapes.discrete import two_level
from devices.shapes.law import Floats, Law, Mirrored, ScipyLaw, invert
from devices.shapes.mixture import bimodal, mixture
from devices.shapes.tabulated import tabulated

B_RANGE = (1e-6, 1e6)


@dataclass(frozen=True)
class Peaked:
    """q(x) = A (exp(-|x|^p / B) - exp(-1/B)) + C (1 - x^2), where the first term holds `share` of the mass.

    p = 1 is `cusp` and p = 2 is `bell`. The integrals are taken by parts, which gives incomplete gamma
    functions that do not cancel when B is large.
    """

    p: int
    b: float
    share: float

    def __post_init__(self) -> None:
        if not B_RANGE[0] <= self.b <= B_RANGE[1]:
            raise InputError(f"B must be between {B_RANGE[0]:g} and {B_RANGE[1]:g}")
        if not 0 <= self.share <= 1:
            raise InputError("SHARE must be between 0 and 1")

    def pdf(self, x: Floats) -> Floats:
        r = np.minimum(np.abs(x), 1.0)
        return self.share * self._peak(r) / (2 * self._peak_moment(0)) + (1 - self.share) * 0.75 * (1 - r**2)

    def cdf(self, x: Floats) -> Floats:
        tail = self._tail(np.minimum(np.abs(x), 1.0))
        return np.where(x < 0, tail, 1 - tail)

    def sf(self, x: Floats) -> Floats:
        return self.cdf(-x)

    def ppf(self, u: Floats) -> Floats:
        tail = np.minimum(u, 1 - u)
        # The tail mass is quadratic at the end of the support; its root is linear there, and quick to solve.
        r = invert(lambda r: np.sqrt(self._tail(r)), np.sqrt(np.minimum(tail, self._tail(np.zeros(())))), 0.0, 1.0)
        return np.sign(u - 0.5) * np.where(tail == 0, 1.0, r)

    def isf(self, u: Floats) -> Floats:
        return -self.ppf(u)

    def moments(self) -> tuple[float, float, float, float]:
        second, fourth = (
            self.share * self._peak_moment(k) / self._peak_moment(0) + (1 - self.share) * 3 / ((k + 1) * (k + 3))
            for k in (2, 4)
        )
        return 0.0, second, 0.0, fourth / second**2 - 3

    def _peak(self, r: Floats) -> Floats:
        return -np.exp(-(r**self.p) / self.b) * np.expm1((r**self.p - 1) / self.b)

    def _peak_moment(self, k: int) -> float:
        """The integral of r^k peak(r) over [0, 1]."""
        a = (k + 1) / self.p
        return float(self.b**a * special.gamma(1 + a) * special.gammainc(1 + a, 1 / self.b) / (k + 1))

    def _tail(self, r: Floats) -> Floats:
        """The mass above r, for r in [0, 1]."""
        a = 1 + 1 / self.p
        if self.b < 1:
            between = special.gammaincc(a, r**self.p / self.b) - special.gammaincc(a, 1 / self.b)
        else:
            between = special.gammainc(a, 1 / self.b) - special.gammainc(a, r**self.p / self.b)
        peak = np.maximum(self.b ** (a - 1) * special.gamma(a) * between - r * self._peak(r), 0.0)
        return self.share * peak / (2 * self._peak_moment(0)) + (1 - self.share) * (1 - r) ** 2 * (2 + r) / 4


class Family(NamedTuple):
    law: Callable[..., Law]
    parameters: tuple[str, ...] = ()
    most_repeats: int = 1  # of the whole list of parameters

    def takes(self, count: int) -> bool:
        return count in (len(self.parameters) * repeats for repeats in range(1, self.most_repeats + 1))


def _student_t(df: float) -> Law:
    if df <= 2:
        raise InputError("it has no finite variance unless DF is above 2, so it cannot be scaled to a weight's std")
    return ScipyLaw(stats.t, (df,))


def _lognormal(sigma: float) -> Law:
    if not 1e-4 <= sigma <= 10:
        raise InputError("SIGMA must be between 0.0001 and 10")
    return ScipyLaw(stats.lognorm, (sigma,))


def _from_scipy(family: Any, *arguments: float) -> Law:
    if family.name in ("irwinhall", "ksone", "kstwo", "studentized_range"):
        raise InputError("scipy computes it far too slowly to draw from")
    if not all(each == 0 or 1e-4 <= abs(each) <= 1e4 for each in arguments):
        raise InputError("each parameter must be 0, or of a size from 0.0001 to 10,000")
    return ScipyLaw(family, arguments)


FAMILIES = {
    "gaussian": Family(partial(ScipyLaw, stats.norm)),
    "laplace": Family(partial(ScipyLaw, stats.laplace)),
    "uniform": Family(partial(ScipyLaw, stats.uniform)),
    "student-t": Family(_student_t, ("DF",)),
    "lognormal": Family(_lognormal, ("SIGMA",)),
    "mirrored-lognormal": Family(lambda sigma: Mirrored(_lognormal(sigma)), ("SIGMA",)),
    "bimodal": Family(bimodal, ("SEPARATION",)),
    "two-level": Family(two_level, ("P",)),
    "cusp": Family(partial(Peaked, 1), ("B", "SHARE")),
    "bell": Family(partial(Peaked, 2), ("B", "SHARE")),
    "mixture": Family(mixture, ("WEIGHT", "MEAN", "STD"), most_repeats=64),
    "empirical": Family(mixture, ("WEIGHT", "MEAN", "STD"), most_repeats=64),
    "quantiles": Family(tabulated, ("QUANTILE",), most_repeats=4097),
}


def find_family(name: str) -> Family | None:
    """One of the table's, or `scipy.NAME` for a continuous family of `scipy.stats`."""
    other = getattr(stats, name.removeprefix("scipy."), None) if name.startswith("scipy.") else None
    if not isinstance(other, stats.rv_continuous):
        return FAMILIES.get(name)
    return Family(partial(_from_scipy, other), tuple((other.shapes or "").upper().replace(",", " ").split()))


def usage(name: str) -> str:
    """How a family is written, such as `cusp:B,SHARE`."""
    family = find_family(name)
    assert family is not None
    return f"{name}:{','.join(family.parameters)}".rstrip(":") + ",..." * (family.most_repeats > 1)
