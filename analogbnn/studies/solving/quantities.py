"""The quantities of a specification sheet, and how each is put on an otherwise ideal device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from crossbar import Hardware
from crossbar.constants import Constants
from crossbar.programming.retention import rms_change
from crossbar.programming.spec import Spec
from devices import Device
from devices.cards.sections import Conductance, Curve, PowerLaw, Programming, ReadNoise, Relaxation

Setup = tuple[Device, Hardware]
YEAR = 365.25 * 86400
_LARGEST_TILE_WITH_WIRES = 512
# For a card without drift, only its size matters.
_DRIFT = PowerLaw.model_validate({"exponent": 0.003, "exponent_std": 0.001})


class Quantity(NamedTuple):
    """`ladder` runs from the best value to the worst, in steps that about double a check's load. The search starts
    at `usual`. `has` gives the device's own value, and `put` adds one to a setup."""

    unit: str
    ladder: tuple[float, ...]
    usual: float
    has: Callable[[Spec], float | None]
    put: Callable[[Spec, Setup, float], Setup]

    @property
    def more_is_better(self) -> bool:
        return self.ladder[0] > self.ladder[-1]


def ideal_setup(spec: Spec) -> Setup:
    """The card's noise shape and conductance range on the hardware's tiles, and no other non-ideality."""
    card = Device(
        name=spec.device.name,
        read_noise=ReadNoise(shape=spec.shape),
        conductance=Conductance(minimum=spec.low, maximum=spec.high),
    )
    own = spec.hardware
    tiles = {name: min(getattr(own, name) or np.inf, _LARGEST_TILE_WITH_WIRES) for name in ("rows", "columns")}
    cost = Constants(samples=own.cost.samples)
    return card, Hardware.ideal(device_limits=True, drift_compensation=own.drift_compensation, cost=cost, **tiles)


def life(spec: Spec) -> float:
    """In seconds."""
    return spec.hardware.age or YEAR


def _ladder(best: float, worst: float, ratio: float = 2**0.5) -> tuple[float, ...]:
    steps = round(abs(np.log(worst / best) / np.log(ratio)))
    return tuple(float(f"{each:.3g}") for each in np.geomspace(best, worst, steps + 1))


def _settings(of: Callable[[float], dict[str, Any]]) -> Callable[[Spec, Setup, float], Setup]:
    return lambda _, setup, value: (setup[0], setup[1].replace(**of(value)))


def _scaled(curve: Curve, factor: float) -> Curve:
    return Curve(conductance=curve.conductance, values=tuple(factor * each for each in curve.values))


def _conductances(spec: Spec) -> np.ndarray:
    return np.linspace(spec.low, spec.high, 101)


def _programming_error(spec: Spec) -> float | None:
    """Its root mean square over the conductance range, with bias and write failures, as a share of that range."""
    if not (errors := spec.programming):
        return None
    targets = _conductances(spec)
    square = np.mean(errors.std(targets) ** 2 + (errors.bias(targets) ** 2 if errors.bias else 0))
    if failures := errors.failures:
        square += failures.rate * (failures.mean**2 + failures.std**2 - square)
    return float(np.sqrt(square) / spec.span)


def _with_programming_error(spec: Spec, setup: Setup, share: float) -> Setup:
    """The card's own errors, made larger or smaller; or else Gaussian ones."""
    errors, own = spec.programming, _programming_error(spec)
    if not (errors and own):
        return setup[0].replace(programming=Programming.model_validate({"std": share * spec.span})), setup[1]
    factor, failures = share / own, errors.failures
    scaled = errors.replace(
        std=_scaled(errors.std, factor),
        bias=errors.bias and _scaled(errors.bias, factor),
        failures=failures and failures.replace(mean=factor * failures.mean, std=factor * failures.std),
    )
    return setup[0].replace(programming=scaled), setup[1]


def _noise_ratio(spec: Spec) -> float | None:
    if spec.device_std:
        stds = spec.device_std(_conductances(spec))
        return float(stds.max() / stds.min()) if stds.min() > 0 else None
    return spec.noise_range.maximum / spec.noise_range.minimum if spec.noise_range else None


def _drift(spec: Spec, model: PowerLaw | Relaxation | None = None) -> float | None:
    """The root mean square change of a conductance over the life, as a share of the range."""
    if (model := model or spec.device.drift) is None:
        return None
    age = life(spec) * model.acceleration(spec.hardware.temperature)
    return rms_change(model, age, _conductances(spec)) / spec.span


def _with_drift(spec: Spec, setup: Setup, share: float) -> Setup:
    """The card's own law, made stronger or weaker; or else a power law whose exponents scatter by a third."""
    law = spec.device.drift if spec.device.drift and _drift(spec) else _DRIFT

    def scaled(factor: float) -> PowerLaw | Relaxation:
        if isinstance(law, PowerLaw):
            return law.replace(exponent=_scaled(law.exponent, factor), exponent_std=_scaled(law.exponent_std, factor))
        return law.replace(
            **{name: tuple(_scaled(each, factor) for each in getattr(law, name)) for name in ("shift", "std")}
        )

    factors = np.geomspace(1e-5, 1e4, 181)  # a power law's change is not in proportion to its exponent
    factor = np.interp(share, [_drift(spec, scaled(each)) or 0.0 for each in factors], factors)
    aged = setup[1].replace(age=life(spec), temperature=spec.hardware.temperature)
    return setup[0].replace(drift=scaled(float(factor))), aged


def _stuck(spec: Spec) -> float | None:
    shares = spec.hardware.stuck_low, spec.hardware.stuck_high
    return None if shares == (None, None) else sum(each or 0.0 for each in shares)


def _wires(spec: Spec) -> float | None:
    given = [each for each in (spec.hardware.row_resistance, spec.hardware.column_resistance) if each is not None]
    return max(given, default=None)


QUANTITIES = {
    "levels": Quantity(
        "levels",
        tuple(dict.fromkeys(map(round, _ladder(4096, 2)))),
        16,
        lambda spec: spec.levels,
        _settings(lambda levels: {"levels": round(levels)}),
    ),
    "programming error": Quantity(
        "of the range", _ladder(1e-5, 0.3), 0.005, _programming_error, _with_programming_error
    ),
    "noise range": Quantity(
        "largest std over smallest", _ladder(1024, 1), 8, _noise_ratio, _settings(lambda ratio: {"noise_ratio": ratio})
    ),
    "device-to-device spread": Quantity(
        "std of ln(noise std)",
        _ladder(0.01, 2.56),
        0.3,
        lambda spec: spec.spread,
        _settings(lambda spread: {"noise_spread": spread}),
    ),
    "stuck-at rate": Quantity(
        "of the devices",
        _ladder(1e-7, 0.2, ratio=2),
        1e-4,
        _stuck,
        _settings(lambda rate: {"stuck_low": rate / 2, "stuck_high": rate / 2}),
    ),
    "drift": Quantity("of the range", _ladder(1e-4, 0.4), 0.02, _drift, _with_drift),
    "wire resistance": Quantity(
        "ohms between cells",
        _ladder(1e-4, 100),
        0.05,
        _wires,
        _settings(lambda ohms: {"row_resistance": ohms, "column_resistance": ohms}),
    ),
}
