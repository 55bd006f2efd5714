"""The Arrhenius fit of retention: the activation energy by which bakes at several temperatures fall on one curve."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from devices.cards.sections import BOLTZMANN, ZERO_CELSIUS
from devices.fitting.states import State

ASSUMED_EXPONENT = 0.5  # of the time, as in diffusion


class Arrhenius(NamedTuple):
    """In eV, with its standard error. `exponent` is the slope of ln(change) against ln(age), None if it was assumed."""

    activation_energy: float
    error: float | None
    exponent: float | None


def fit_arrhenius(states: Sequence[State], starts: Sequence[float]) -> Arrhenius:
    """ln(rms change) = a line in ln(first reading) + a polynomial in ln(age) - Ea / kT, of degree 1 or 2."""
    sizes = np.log([np.sqrt(np.mean(state.traces[0].values ** 2)) for state in states])
    ages = np.log([state.age or 0 for state in states])
    kelvins = [(state.temperature or 0) + ZERO_CELSIUS for state in states]
    coldness = 1 / (BOLTZMANN * np.array(kelvins))
    levels = np.log(np.abs(starts) + 1e-30)
    coldness -= coldness.mean()
    bakes = len({(state.age, state.temperature) for state in states})
    base = [np.ones_like(sizes), *([levels - levels.mean()] if len(states) > bakes and np.ptp(levels) > 0.2 else [])]
    if bakes == len({*kelvins}):  # one age a temperature says nothing of the law in time
        slope = np.linalg.lstsq(np.stack([coldness, *base], 1), sizes - ASSUMED_EXPONENT * ages)[0][0]
        return Arrhenius(float(-slope / ASSUMED_EXPONENT), None, None)
    heat, exponent = np.linalg.lstsq(np.stack([coldness, ages, *base], 1), sizes)[0][:2]
    if exponent <= 0.01:
        return Arrhenius(0.0, None, float(exponent))
    powers = (1, 2) if bakes >= 6 else (1,)

    def residuals(energy: np.ndarray) -> np.ndarray:
        time = ages - ages.mean() - energy[0] * coldness
        design = np.stack([*base, *(time**power for power in powers)], 1)
        return sizes - design @ np.linalg.lstsq(design, sizes)[0]

    best = optimize.least_squares(residuals, [-heat / exponent])
    free = len(sizes) - len(base) - len(powers) - 1
    of_fit = 2 * best.cost / free / (best.jac**2).sum() if free > 0 and best.jac.any() else 0.0
    # The same cells are read at every age, so the residuals do not show how a sample of cells differs from another.
    cells = sum(len(state.traces[0].values) for state in states) / bakes
    of_cells = 1 / (2 * cells * exponent**2 * len({*kelvins}) * np.unique(coldness).var())
    return Arrhenius(float(best.x[0]), float(np.sqrt(of_fit + of_cells)), float(exponent))
