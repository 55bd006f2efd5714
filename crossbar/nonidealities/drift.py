"""Retention: conductance drift and relaxation. calibration.py has its compensation.

Power law: G(t) = G (t / t0)^-nu, with nu = |nu(target) + sigma_nu(target) z|.
Relaxation: G(t) = G + shift(G, t) + sigma(G, t) e.

A device keeps its z or e for life, so one seed at several ages is one chip. Stuck devices do not drift.
"""

from dataclasses import replace

import numpy as np

from crossbar.cell_kinds import cell_of
from crossbar.nonidealities.nonideality import NonIdeality, Quantity, Setup, Timing, ladder
from crossbar.programming.conductance_map import Block
from crossbar.programming.per_device import draw_per_device, with_a_share_at, with_conductance, with_expected_error
from crossbar.programming.spec import Spec
from crossbar.programming.time_scales import flicker_growth
from devices import Shape
from devices.cards.sections import Curve, PowerLaw, Relaxation
from devices.shapes.law import Floats

YEAR = 365.25 * 86400
# For a card without drift, only its size matters.
_USUAL_LAW = PowerLaw.model_validate({"exponent": 0.003, "exponent_std": 0.001})
_SCORES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


class Drift(NonIdeality):
    name = "drift"
    term = "drift"
    remedy = "reprogramming sooner"
    timing = Timing.CHIP
    shared_off = {"age": None, "temperature": None}
    quantity = Quantity("drift", "of the range", ladder(1e-4, 0.4), 0.02)

    def is_active(self, spec: Spec) -> bool:
        return bool(spec.drift) or flicker_growth(spec.device, spec.hardware.age) != 1

    def on_devices(self, block: Block, spec: Spec, key: int) -> Block:
        model = spec.drift
        fresh = block.devices.conductance
        aged = block
        factor = None
        if isinstance(model, PowerLaw):
            scores = draw_per_device(Shape("gaussian"), block, fresh, key)
            factor = np.where(block.stuck, 1.0, _power_law(model, spec.age or 0.0, block.target, scores))
            aged = with_conductance(block, fresh * factor)
        elif isinstance(model, Relaxation):
            shift, scatter = _relaxation(model, spec.age or 0.0, fresh)
            error = shift + scatter * draw_per_device(model.shape, block, fresh, key)
            aged = with_conductance(block, fresh + error * ~block.stuck)
        return _with_aged_noise(aged, fresh, factor, spec)

    def expected_devices(self, block: Block, spec: Spec) -> Block:
        share, *of_stuck = block.stuck_share
        aged = with_a_share_at(block, -share / max(1 - share, 1e-9), *of_stuck)  # those that are not stuck
        model = spec.drift
        fresh = aged.devices.conductance
        factor = None
        if isinstance(model, PowerLaw):
            first, second = _moments_of_power_law(model, spec.age or 0.0, block.target)
            variance = (fresh**2 + aged.variance) * second - (fresh * first) ** 2
            aged = replace(aged.with_devices(conductance=fresh * first), variance=variance.clip(0))
            factor = np.sqrt(second)
        elif isinstance(model, Relaxation):
            aged = with_expected_error(aged, model.shape, *_relaxation(model, spec.age or 0.0, fresh))
        aged = with_a_share_at(aged, share, *of_stuck)
        return _with_aged_noise(aged, fresh, factor, spec)

    def amount(self, spec: Spec) -> float | None:
        return _rms_change(spec.device.drift, spec) if spec.device.drift else None

    def with_amount(self, amount: float, setup: Setup, spec: Spec) -> Setup:
        """The card's own law, made stronger or weaker; or else a power law whose exponents scatter by a third.
        The growth of 1/f noise has no such scale, so a device that drifts less than its card is taken to lack it."""
        law = spec.device.drift if spec.device.drift and self.amount(spec) else _USUAL_LAW
        factors = np.geomspace(1e-5, 1e4, 181)  # a power law's change is not in proportion to its exponent
        factor = np.interp(amount, [_rms_change(_scaled(law, each), spec) for each in factors], factors)
        aged = setup.with_hardware(age=life(spec), temperature=spec.hardware.temperature)
        device = setup.device.replace(drift=_scaled(law, float(factor)))
        if device.read_noise and amount < (self.amount(spec) or 0.0):
            device = device.replace(read_noise=device.read_noise.replace(flicker=None))
        return aged._replace(device=device)


def life(spec: Spec) -> float:
    """In seconds."""
    return spec.hardware.age or YEAR


def _power_law(model: PowerLaw, age: float, target: Floats, scores: Floats | float) -> Floats:
    exponent = model.exponent(target) + model.exponent_std(target) * scores
    return max(age / model.reference_age, 1.0) ** -(exponent if model.signed else np.abs(exponent))


def _moments_of_power_law(model: PowerLaw, age: float, target: Floats) -> tuple[Floats, Floats]:
    """The mean of its factor, and the mean square."""
    grid = np.linspace(0, 1, 257) ** 2 * target.max()
    factors = _power_law(model, age, grid, _SCORES[:, None])
    first, second = (np.interp(target, grid, np.average(factors**power, 0, _WEIGHTS)) for power in (1, 2))
    return first, second


def _relaxation(model: Relaxation, age: float, conductance: Floats) -> tuple[Floats, Floats]:
    """The shift and the scatter."""
    return _at_age(model.shift, model.ages, age, conductance), _at_age(model.std, model.ages, age, conductance)


def _with_aged_noise(block: Block, fresh: Floats, factor: Floats | None, spec: Spec) -> Block:
    """A device's own noise shrinks by a power law's `factor`, or else follows its conductance. 1/f noise grows with the
    age, unless a spectrum says that what it gains is slow."""
    if not cell_of(spec).is_always_noisy:
        return block
    if factor is None:
        now, then = (cell_of(spec).with_read_noise(each) for each in (block, block.with_devices(conductance=fresh)))
        factor = now.devices.noise_std / then.devices.noise_std.clip(1e-300)
    std = block.devices.noise_std * factor
    if spec.hardware.correlation_time or not spec.device.spectrum:
        std = std * np.sqrt(flicker_growth(spec.device, spec.hardware.age))
    return block.with_devices(noise_std=std)


def _rms_change(model: PowerLaw | Relaxation, spec: Spec) -> float:
    """Of a conductance over the life, as a share of the range."""
    age = life(spec) * model.acceleration(spec.hardware.temperature)
    if isinstance(model, Relaxation):
        shift, scatter = _relaxation(model, age, spec.conductances)
        return float(np.sqrt(np.mean(shift**2 + scatter**2))) / spec.span
    change = spec.conductances * (1 - _power_law(model, age, spec.conductances, _SCORES[:, None]))
    return float(np.sqrt(np.average((change**2).mean(1), weights=_WEIGHTS))) / spec.span


def _scaled(law: PowerLaw | Relaxation, factor: float) -> PowerLaw | Relaxation:
    if isinstance(law, PowerLaw):
        return law.replace(exponent=law.exponent.times(factor), exponent_std=law.exponent_std.times(factor))
    return law.replace(**{name: tuple(each.times(factor) for each in getattr(law, name)) for name in ("shift", "std")})


def _at_age(curves: tuple[Curve, ...], ages: tuple[float, ...], age: float, conductance: Floats) -> Floats:
    """Linear in ln(age) between the measured ages, linear from 0 before the first, and constant after the last."""
    if age <= ages[0]:
        return curves[0](conductance) * age / ages[0]
    place = float(np.interp(np.log(age), np.log(ages), np.arange(len(ages))))
    return (1 - place % 1) * curves[int(place)](conductance) + place % 1 * curves[int(np.ceil(place))](conductance)
