"""What a card and the hardware settings amount to together."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from crossbar.base_hardware import BaseHardware, Off
from crossbar.programming.curves import IndexedCurve
from crossbar.programming.time_scales import time_scales
from devices import Device, Shape
from devices.cards.sections import (
    PLAUSIBLE,
    Curve,
    NoiseRange,
    Nonlinearity,
    PowerLaw,
    Programming,
    ReadNoise,
    Relaxation,
)
from devices.errors import InputError
from devices.shapes.law import Floats

_NOMINAL_RANGE = (0.0, 25e-6)  # for a card without one; only wire resistance would depend on it
_NOMINAL_VOLTAGE = 0.2
_NO_FLOOR = 1e-9  # of the ceiling
_MOST_CODES = 2**30
_NOT_MEASURED = ReadNoise(std=Curve(conductance=(0.0,), values=(0.0,)))  # so it samples no posterior for free
_Figure = TypeVar("_Figure", int, float)


class Bank(NamedTuple):
    """Cells whose currents are converted together: a slice, or the noise cells if they are read apart. Their
    conversions count `gain` times in the digital sum. `serial` ones take their input one bit at a time."""

    gain: float
    serial: bool


@dataclass(frozen=True)
class Spec:
    """Conductances are in siemens. `device_std` is set if the devices themselves are the weights' noise.

    That noise is what varies within a prediction. `slow_noise` is the std of the rest, over that one's. `memory` holds
    the time constants of correlated reads, each with its share of the variance. `age` is at the card's temperature.
    `positions` holds uneven levels, as shares of the range.
    """

    hardware: BaseHardware
    shape: Shape
    low: float
    high: float
    levels: int | None
    device_std: Curve | None
    noise_range: NoiseRange | None
    programming: Programming | None
    spread: float | None
    drift: PowerLaw | Relaxation | None
    device: Device
    memory: tuple[tuple[float, float], ...]
    slow_noise: float
    age: float | None
    nonlinearity: Nonlinearity | None
    positions: tuple[float, ...] | None = None

    @cached_property
    def fixed_error(self) -> Curve | None:
        """The std of all that a device misses its target by for a whole prediction, which a mapping weighs."""
        errors = self.programming
        noise = self.device_std if self.slow_noise else None
        if not noise and not (errors and errors.failures):
            return errors.std if errors else None
        points = np.union1d(errors.std.conductance if errors else (), noise.conductance if noise else ())
        if errors and errors.failures and not errors.failures.relative:
            points = np.union1d(points, self.conductances)
        variance = errors.std(points) ** 2 if errors else np.zeros_like(points)
        if errors and (failures := errors.failures):
            variance += failures.rate * (failures.squared_error_at(points) - variance)
        variance += (self.slow_noise * noise(points)) ** 2 if noise else 0
        return IndexedCurve.of(Curve(conductance=tuple(points), values=tuple(np.sqrt(variance))))

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def conductances(self) -> Floats:
        """Evenly over the range."""
        return np.linspace(self.low, self.high, 101)

    @property
    def slices(self) -> int:
        return self.hardware.slices or 1

    @property
    def steps(self) -> int | None:
        """The even steps from a weight of 0 to the largest."""
        if self.levels is None or self.positions:
            return None
        codes = self.levels**self.slices - 1
        return codes if self.has_pairs else codes // 2

    @property
    def has_pairs(self) -> bool:
        return self.hardware.mapping == "differential"

    @property
    def voltage(self) -> float:
        """Of a full input. A setting of 0 only leaves the cells' energy out of the cost."""
        return self.hardware.cost.read_voltage or _NOMINAL_VOLTAGE

    @property
    def cell_current(self) -> float:
        """Of a weight at full scale and a full input, in amperes. The circuit's errors are stated in it."""
        return self.span * self.voltage

    @cached_property
    def slice_gains(self) -> Floats:
        """The share of the full scale that each slice's conductance range stands for."""
        if self.levels is None or self.steps is None:
            return np.array([1.0 if self.has_pairs else 2.0])
        return self.levels ** np.arange(self.slices - 1.0, -1, -1) * (self.levels - 1) / self.steps

    @property
    def reference(self) -> float:
        """The share of the full scale that offset mapping adds to every weight, and takes off digitally."""
        return 0.0 if self.has_pairs else float(self.slice_gains.sum()) * self.low / self.span + 1

    @cached_property
    def banks(self) -> tuple[Bank, ...]:
        """Tunable noise cells are on the top slice's columns. If that takes bits and they do not, they are read
        apart."""
        serial = self.hardware.bit_serial
        slices = tuple(Bank(float(gain), serial) for gain in self.slice_gains)
        noise_is_apart = serial and not self.device_std and self.hardware.noise_pulse == "analog"
        return (*slices, Bank(slices[0].gain, serial=False)) if noise_is_apart else slices

    def with_circuit(self, **settings: Any) -> "Spec":
        """With other settings of the tiles, the converters or the mapping, which leave the devices as they are."""
        return _with_circuit(self, *settings.items())

    def at_age(self, age: float | None, temperature: float | None = None) -> "Spec":
        if (age, temperature) == (self.hardware.age, self.hardware.temperature):
            return self
        return _at_age(self, age, temperature)

    def __deepcopy__(self, _: dict) -> "Spec":
        return self


@lru_cache(maxsize=256)
def _with_circuit(spec: Spec, *settings: tuple[str, Any]) -> Spec:
    return replace(spec, hardware=spec.hardware.replace(**dict(settings)))


@lru_cache(maxsize=64)
def _at_age(spec: Spec, age: float | None, temperature: float | None) -> Spec:
    return specify(spec.device, spec.hardware.replace(age=age, temperature=temperature))


def specify(device: Device, hardware: BaseHardware) -> Spec:
    """A hardware setting beats the card's figure. Without `device_limits` the card gives its shape, its conductance
    range for the wires, and its drift and correlation if an age or a read interval is named."""
    noise = device.read_noise or _NOT_MEASURED
    card = device.conductance
    limits = hardware.device_limits
    if not (device.read_noise or card or hardware.conductance_range):
        raise InputError(f"the card {device.name!r} has no read noise and no conductance range; fit one onto it")
    low, high = hardware.conductance_range or ((card.minimum, card.maximum) if card else _NOMINAL_RANGE)
    programming = _programming(device, hardware, low, high)
    noise_range = _noise_range(device, hardware, low, high)
    age = hardware.age and hardware.age * (device.drift.acceleration(hardware.temperature) if device.drift else 1)
    scales = time_scales(device, hardware, hardware.age)
    intrinsic = noise.std if limits and (device.kind == "intrinsic" or not device.read_noise) else None
    if noise_range and scales.varying != 1:
        ends = {end: getattr(noise_range, end) * scales.varying**0.5 for end in ("minimum", "maximum")}
        noise_range = noise_range.replace(**ends)
    spec = Spec(
        hardware=hardware,
        shape=noise.shape,
        low=low,
        high=high,
        levels=_in_place_of(card.levels if limits and card else None, hardware.levels),
        device_std=intrinsic and IndexedCurve.of(intrinsic, scales.varying**0.5),
        noise_range=noise_range,
        programming=programming and programming.replace(std=IndexedCurve.of(programming.std)),
        spread=_in_place_of(noise.spread if limits else None, hardware.noise_spread),
        drift=device.drift if hardware.age is not None else None,
        device=device,
        memory=scales.memory,
        slow_noise=(scales.fixed / scales.varying) ** 0.5 if limits and hardware.slow_noise else 0.0,
        age=age,
        positions=_positions(device, hardware),
        nonlinearity=device.nonlinearity
        if limits and device.nonlinearity and any(device.nonlinearity.coefficients)
        else None,
    )
    _refuse_the_impossible(spec)
    return spec


def _positions(device: Device, hardware: BaseHardware) -> tuple[float, ...] | None:
    card = device.conductance
    if not (card and card.positions and hardware.device_limits and hardware.levels is None):
        return None
    return tuple((each - card.minimum) / (card.maximum - card.minimum) for each in card.positions)


def _in_place_of(of_the_card: _Figure | None, setting: _Figure | Off | None) -> _Figure | None:
    if setting is None:
        return of_the_card
    return None if isinstance(setting, str) else setting


def _programming(device: Device, hardware: BaseHardware, low: float, high: float) -> Programming | None:
    share = hardware.programming_error
    if share is None:
        return device.programming if hardware.device_limits else None
    if isinstance(share, str) or not share:
        return None
    return Programming(std=Curve(conductance=(low,), values=(share * (high - low),)), shape=hardware.programming_shape)


def _noise_range(device: Device, hardware: BaseHardware, low: float, high: float) -> NoiseRange | None:
    limits = device.noise_range if hardware.device_limits else None
    ratio, ceiling = hardware.noise_ratio, hardware.noise_ceiling
    if ratio == "off":
        limits = None
    elif ratio is not None:
        limits = limits or NoiseRange(minimum=high / 100, maximum=high / 10)
        limits = limits.replace(minimum=limits.maximum / max(ratio, 1 + 1e-9))
    if ceiling is None:
        return limits
    limits = limits or NoiseRange(minimum=_NO_FLOOR, maximum=1.0)
    loudest = ceiling * (high - low)
    return limits.replace(minimum=limits.minimum * loudest / limits.maximum, maximum=loudest)


def _refuse_the_impossible(spec: Spec) -> None:
    hardware, name = spec.hardware, spec.device.name
    if spec.drift and not (hardware.conductance_range or spec.device.conductance):
        raise InputError(f"age needs conductances; {name} has drift, but no range: set conductance_range")
    if spec.slices > 1 and spec.levels is None:
        raise InputError(f"slices needs devices with levels, and none apply to {name} here: set levels")
    if spec.slices > 1 and spec.positions:
        raise InputError(f"slices needs even levels, and those of {name} are not: set levels")
    if spec.steps == 0:
        raise InputError("mapping 'offset' needs at least 3 levels, or 2 slices")
    if (spec.steps or 0) > _MOST_CODES:
        raise InputError(f"{spec.slices} slices of {spec.levels} levels hold more than 30 bits; use fewer slices")
    has_ratio = hardware.noise_ratio not in (None, "off")
    if spec.device_std and (has_ratio or hardware.noise_ceiling):
        setting = "noise_ratio" if has_ratio else "noise_ceiling"
        raise InputError(f"{setting} is a limit of a tunable noise cell, and {name} is intrinsic")


def missing_limits(spec: Spec) -> list[str]:
    """What a chip is given for free, because neither its card nor its hardware says that it is limited."""
    lacking = {
        "levels or programming error for the means": not (spec.levels or spec.programming or spec.device.conductance),
        "range for the noise": not (spec.device_std or spec.noise_range),
    }
    return [name for name in lacking if lacking[name]]


def not_measured(spec: Spec) -> list[str]:
    """The errors that every real device has, and this chip lacks because its card is silent about them."""
    lacking = {"read noise": not spec.device.read_noise, "programming error": not (spec.levels or spec.programming)}
    return [name for name in lacking if lacking[name]]


def extrapolations(spec: Spec) -> list[str]:
    """The settings that go beyond what the card knows."""
    hardware, device, found = spec.hardware, spec.device, []
    if device.conductance and (spec.low < device.conductance.minimum or spec.high > device.conductance.maximum):
        found.append("conductance_range reaches outside the card's range; the nearest known figures are used")
    if not PLAUSIBLE[0] < spec.high < PLAUSIBLE[1]:
        found.append(f"a conductance of {spec.high:g} S is unusual for a memory cell; 25 uS is written 25e-6")
    found += _beyond_the_retention_data(spec)
    if spec.nonlinearity and spec.voltage > 1.001 * (largest := spec.nonlinearity.largest_voltage):
        found.append(f"read_voltage is beyond the I-V sweep's {largest:g} V, past which I / V is taken to stay level")
    band = device.spectrum and device.spectrum.one_over_f
    sampled = device.correlation.sampling_interval if device.correlation else band and band.shortest / 10
    if hardware.read_interval and not hardware.correlation_time and not spec.memory:
        if not sampled or hardware.read_interval < sampled:
            found.append("the card knows no correlation at this read_interval, so reads are taken to be independent")
    elif hardware.read_interval and not hardware.correlation_time and sampled and hardware.read_interval < sampled:
        found.append(
            f"read_interval is below the card's sampling interval of {sampled:g} s; faster noise went unmeasured"
        )
    return [f"{device.name}: {message}" for message in found]


def _beyond_the_retention_data(spec: Spec) -> Iterator[str]:
    drift, age, temperature = spec.device.drift, spec.hardware.age, spec.hardware.temperature
    if not drift:
        given = [name for name, value in (("age", age or None), ("temperature", temperature)) if value is not None]
        yield from (f"{name} has no effect, because the card has no drift" for name in given)
        return
    if age is None:
        yield from ["temperature has no effect without an age"] if temperature is not None else []
        return
    if temperature is None and drift.temperature is not None:
        yield f"no temperature is given, so the chip ages at the card's {drift.temperature:g} °C"
    elif temperature not in (None, drift.temperature) and not drift.activation_energy:
        yield "temperature has no effect, because the card's drift has no activation energy"
    elif temperature is not None and drift.temperature is not None:
        low = drift.temperature
        high = drift.hottest or drift.temperature
        if not low <= temperature <= high:
            measured = f"{low:g} to {high:g}" if high > low else f"{low:g}"
            yield f"{temperature:g} °C is beyond the data, of {measured} °C, so the Arrhenius law is extrapolated"
    if spec.age and isinstance(drift, Relaxation) and spec.age > 1.001 * drift.ages[-1]:
        last = drift.ages[-1] * age / spec.age
        yield f"age is past the last measured age of {last:g} s, whose figures are used"
