"""Which of a card's noise varies within a prediction, with which time constants, and which is a fixed error."""

from dataclasses import dataclass

import numpy as np

from crossbar.base_hardware import BaseHardware
from devices import Device
from devices.cards.spectrum import Terms

READS_A_PREDICTION = 100
_WHITE_BELOW, _LEAST_SHARE = 0.2, 0.002  # of the read interval; of the variance


@dataclass(frozen=True)
class TimeScales:
    """`varying` and `fixed` are variances, in units of the card's read noise's.

    `memory` holds each time constant with its share of the varying noise. It is empty if reads are independent.
    """

    varying: float = 1.0
    fixed: float = 0.0
    memory: tuple[tuple[float, float], ...] = ()


def correlation_time(device: Device, hardware: BaseHardware) -> float | None:
    """A third of the time after which reads correlate by less than 0.05, as it is for an exponential."""
    known = device.correlation
    if isinstance(hardware.correlation_time, str):
        return None
    if hardware.correlation_time or not (known and known.time):
        return hardware.correlation_time
    return known.independent_interval / 3 if known.independent_interval else known.time


def read_spacing(device: Device, hardware: BaseHardware) -> float:
    """The least time between an array's reads: the read interval, or else the wait for independent noise."""
    return hardware.read_interval or 3 * (correlation_time(device, hardware) or 0.0)


def read_period(device: Device, hardware: BaseHardware) -> float:
    """As the noise sees it. It goes by the nominal `read_time`, so that the ADC's bits do not change the noise."""
    return max(hardware.cost.read_time, read_spacing(device, hardware))


def prediction_time(device: Device, hardware: BaseHardware) -> float:
    return hardware.prediction_time or max(READS_A_PREDICTION * read_period(device, hardware), 1e-12)


def time_scales(device: Device, hardware: BaseHardware, age: float | None) -> TimeScales:
    """The hardware's `correlation_time` takes the place of the card's spectrum."""
    if isinstance(hardware.correlation_time, str):
        return TimeScales()
    if hardware.correlation_time or not device.spectrum:
        time = hardware.correlation_time or (device.correlation and device.correlation.time)
        return TimeScales(memory=((time, 1.0),) if time and hardware.read_interval else ())
    varying, fixed = device.spectrum.split(prediction_time(device, hardware))
    total = max(float(varying.variances.sum()), 1e-12)
    fixed += (total + fixed) * (flicker_growth(device, age) - 1)  # what age adds is slower still
    return TimeScales(total, fixed, _by_decade(varying, hardware.read_interval) if hardware.read_interval else ())


def flicker_growth(device: Device, age: float | None) -> float:
    """The variance of 1/f noise grows as ln((age + pulse) / (2 pulse))."""
    if age is None or not (flicker := device.read_noise and device.read_noise.flicker):
        return 1.0
    ages = np.array([max(age, flicker.reference_age), flicker.reference_age])
    now, then = np.log((ages + flicker.pulse) / (2 * flicker.pulse))
    return float(now / then)


def _by_decade(terms: Terms, interval: float) -> tuple[tuple[float, float], ...]:
    """One time constant for each decade. Those far below the interval are one white term, whose time is 0."""
    times = terms.times
    shares = terms.variances / terms.variances.sum()
    decades = np.floor(np.log10(np.maximum(times / (_WHITE_BELOW * interval), 0.5)))
    merged = [
        (0.0 if decade < 0 else float(np.exp(np.average(np.log(times[own]), weights=shares[own]))), shares[own].sum())
        for decade in np.unique(decades)
        if shares[own := decades == decade].sum() > _LEAST_SHARE
    ]
    total = sum(share for _, share in merged)
    return tuple((time, float(share / total)) for time, share in merged) if any(time for time, _ in merged) else ()
