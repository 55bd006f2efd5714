"""What one write pulse does to a cell, and NeuroSim's description of that, which device papers quote."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator
from scipy import optimize

from devices.cards.sections import Curve, NamedShape, Section, StdCurve
from devices.errors import InputError
from devices.settings import Settings
from devices.shapes.law import Floats
from devices.shapes.shape import Shape

MOST_PULSES = 100_000  # across the range
_OF_A_LABEL = 0.07 * 2**0.5  # the largest gap between a ramp and a straight line, as a share of the range
_MOST_BEND = 200.0
_PLACES = np.linspace(0, 1, 1001)


class PulseSteps(Settings):
    """In one direction, a pulse changes a cell at conductance G by mean(G) + std(G) e, with e of the `shape`.

    `jump` is the change between the other direction's last reading and this one's first, if it is far more than a
    step. It is part of the mean, as that of a pulse at the end of the range.
    """

    mean: Curve
    std: StdCurve
    shape: NamedShape = Shape("gaussian")
    jump: float = 0.0

    def ramp(self, start: float, pulses: int, ends: tuple[float, float], draws: Floats | None = None) -> Floats:
        """The conductance at first, and after each pulse. Without standard `draws` it has no noise."""
        values = [start]
        for draw in np.zeros(pulses) if draws is None else draws:
            moved = values[-1] + self.mean(values[-1]) + self.std(values[-1]) * draw
            values.append(min(max(float(moved), ends[0]), ends[1]))
        return np.array(values)

    def across(self, ends: tuple[float, float], rises: bool) -> Floats:
        """The mean ramp from one end, until it reaches the other or all but stops."""
        values, span = [ends[not rises]], ends[1] - ends[0]
        while len(values) <= MOST_PULSES:
            after = self.ramp(values[-1], 1, ends)[1]
            if (after - values[-1]) * (1 if rises else -1) < 0.02 * span / max(len(values), 50):
                break
            values.append(after)
        return np.array(values)


class Pulses(Section):
    """`spread` is the std of ln(step) between cells. A direction that was not measured is None."""

    up: PulseSteps | None = None
    down: PulseSteps | None = None
    spread: float | None = Field(default=None, ge=0, le=3)

    @model_validator(mode="after")
    def _in_their_directions(self) -> Self:
        if not (self.up or self.down):
            raise InputError("it needs `up` or `down`")
        if (self.up and max(self.up.mean.values) <= 0) or (self.down and min(self.down.mean.values) >= 0):
            raise InputError("the mean step must be positive for up, and negative for down")
        return self

    def symmetry_point(self, low: float, high: float) -> float | None:
        """Where pulses up and down in turn leave a cell. Of several, it is the one nearest to the middle."""
        if not (self.up and self.down):
            return None
        places = low + (high - low) * _PLACES
        net = self.up.mean(places) + self.down.mean(places)
        if np.abs(net).max() < 1e-6 * np.abs(self.up.mean(places)).max():
            return (low + high) / 2
        net = np.concatenate([[np.abs(net).max()], net[1:-1], [-np.abs(net).max()]])  # the ends hold a cell too
        crossings = places[1:][(net[:-1] > 0) & (net[1:] <= 0)]
        return float(crossings[np.abs(crossings - (low + high) / 2).argmin()])

    def states(self, low: float, high: float) -> float:
        """The range over the mean step: at the symmetry point, or in the middle if that is near an end."""
        middle = self.symmetry_point(low, high) or (low + high) / 2
        middle = middle if 0.05 < (middle - low) / (high - low) < 0.95 else (low + high) / 2
        step = np.mean([abs(float(each.mean(middle))) for each in (self.up, self.down) if each])
        return min((high - low) / max(float(step), 1e-300), MOST_PULSES)


def neurosim_curve(bend: float, places: Floats = _PLACES) -> Floats:
    """The share of the range at those shares of the pulses. `bend` is 1 / A."""
    return np.expm1(-bend * places) / np.expm1(-bend) if abs(bend) > 1e-9 else places


def label_of_bend(bend: float) -> float:
    return float(np.sign(bend) * np.abs(neurosim_curve(bend) - _PLACES).max() / _OF_A_LABEL)


def bend_of_label(label: float) -> float:
    if abs(label) >= (most := label_of_bend(_MOST_BEND)):
        raise InputError(f"a label lies between -{most:.1f} and {most:.1f}")
    return float(optimize.brentq(lambda bend: label_of_bend(bend) - label, -_MOST_BEND, _MOST_BEND))


def label_of_ramp(values: Floats) -> float:
    """Of the NeuroSim curve that fits it best. A ramp down is read backwards, so a usual device's is negative."""
    rising = values if values[-1] > values[0] else values[::-1]
    places = np.linspace(0, 1, len(rising))

    def misfit(bend: float) -> float:
        return -float(np.corrcoef(neurosim_curve(bend, places), rising)[0, 1])

    trials = np.sinh(np.linspace(-1, 1, 41) * np.arcsinh(_MOST_BEND))
    best = int(np.clip(np.argmin([*map(misfit, trials)]), 1, len(trials) - 2))
    return label_of_bend(float(optimize.minimize_scalar(misfit, bounds=trials[[best - 1, best + 1]]).x))
