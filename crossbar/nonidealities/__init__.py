"""Every non-ideality, in the order in which it acts."""

from collections.abc import Iterable
from functools import lru_cache

from crossbar.base_hardware import BaseHardware
from crossbar.nonidealities.converter_errors import (
    AdcGainError,
    AdcNonlinearity,
    AdcOffset,
    AdcQuantisation,
    DacQuantisation,
)
from crossbar.nonidealities.drift import Drift
from crossbar.nonidealities.ir_drop import IrDrop
from crossbar.nonidealities.iv_nonlinearity import IvNonlinearity
from crossbar.nonidealities.nonideality import NonIdeality, Setup
from crossbar.nonidealities.output_gain import OutputGain, OutputSaturation
from crossbar.nonidealities.output_noise import OutputNoise
from crossbar.nonidealities.programming_errors import MeanLevels, ProgrammingError, StuckAtFaults
from crossbar.nonidealities.read_noise_errors import (
    NoiseLevels,
    NoiseShape,
    NoiseSpread,
    ReadCorrelation,
    SlowNoise,
    TiedNoise,
)
from crossbar.programming.spec import Spec, specify
from devices import Device

NON_IDEALITIES: tuple[type[NonIdeality], ...] = (
    NoiseShape,
    MeanLevels,
    NoiseLevels,
    ProgrammingError,
    StuckAtFaults,
    TiedNoise,
    NoiseSpread,
    Drift,
    SlowNoise,
    IrDrop,
    ReadCorrelation,
    DacQuantisation,
    IvNonlinearity,
    OutputSaturation,
    OutputGain,
    OutputNoise,
    AdcGainError,
    AdcNonlinearity,
    AdcOffset,
    AdcQuantisation,
)
BY_NAME = {kind.name: kind for kind in NON_IDEALITIES}


@lru_cache(maxsize=64)
def active_in(spec: Spec) -> tuple[NonIdeality, ...]:
    every = (kind.of(spec.hardware) for kind in NON_IDEALITIES)
    return tuple(each for each in every if each.is_active(spec))


def active_anywhere(device: Device, hardware: BaseHardware) -> list[type[NonIdeality]]:
    """On any layer of a chip."""
    found = {type(each) for variant in hardware.variants for each in active_in(specify(device, variant))}
    return [kind for kind in NON_IDEALITIES if kind in found]


@lru_cache(maxsize=64)
def needs_calibration(device: Device, hardware: BaseHardware) -> bool:
    return any(kind.needs_ranges for kind in active_anywhere(device, hardware))


def without(kinds: Iterable[type[NonIdeality]], device: Device, hardware: BaseHardware) -> Setup:
    for kind in kinds:
        off = kind.hardware_off()
        layers = {pattern: {k: v for k, v in own.items() if k not in off} for pattern, own in hardware.layers.items()}
        hardware = hardware.replace(**off, layers=layers)
        for place, value in kind.card_off.items():
            section, _, field = place.partition(".")
            if not field:
                device = device.replace(**{section: value})
            elif part := getattr(device, section):
                device = device.replace(**{section: part.replace(**{field: value})})
    return Setup(device, hardware)


def with_only(kind: type[NonIdeality], device: Device, hardware: BaseHardware) -> Setup:
    """An ADC's errors cannot be had without its quantisation."""
    others = [each for each in active_anywhere(device, hardware) if each is not kind]
    if kind.within_adc and AdcQuantisation in others:
        others.remove(AdcQuantisation)
    return without(others, device, hardware)
