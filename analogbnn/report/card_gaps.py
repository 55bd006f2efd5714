"""What a result had to assume, because the card or the hardware does not say."""

from typing import get_args

from analogbnn.display.prose import Prose
from analogbnn.report.device_panel import origin_caution
from crossbar.programming.spec import Spec, extrapolations, missing_limits
from crossbar.programming.time_scales import prediction_time, read_period
from devices import Device
from devices.cards.sections import Origin

_PARTS = {"conductance": "conductance range", "programming": "programming error", "nonlinearity": "I-V curve"}


def first_warnings(spec: Spec, others: list[str], has_hardware: bool = True, has_ages: bool = False) -> list[str]:
    """For a first screen, with the result's `others` among them. It `has_ages` if it follows a chip through several."""
    lacks = _TEMPLATE.paragraphs("lacks", spec, has_ages) if has_hardware else []
    beyond_the_card = [f"{message}." for message in extrapolations(spec)]
    return [*lacks, *others, *beyond_the_card, *_TEMPLATE.paragraphs("assumptions", spec, has_hardware)]


def further_limits(spec: Spec, has_hardware: bool = True) -> list[str]:
    if not has_hardware:
        return origin_caution(spec.device)
    of_the_circuit = _TEMPLATE.paragraphs("circuit_noise", spec.hardware)
    return [*of_the_circuit, *_about_slow_noise(spec), *origin_caution(spec.device)]


def _about_slow_noise(spec: Spec) -> list[str]:
    device, hardware = spec.device, spec.hardware
    if not device.spectrum or hardware.correlation_time or not hardware.device_limits:
        return []
    duration = prediction_time(device, hardware)
    left_out = 0.0 if hardware.read_interval else device.spectrum.correlation(read_period(device, hardware), duration)
    return _TEMPLATE.paragraphs("slow_noise", spec.slow_noise, duration, left_out)


def has_no_time_scale(spec: Spec) -> bool:
    return not (spec.device.correlation or spec.device.spectrum or spec.hardware.correlation_time)


def parts_by_origin(device: Device) -> dict[str, list[str]]:
    parts: dict[str, list[str]] = {origin: [] for origin in get_args(Origin)}
    for name, section in device.sections.items():
        parts[section.origin].append(_PARTS.get(name, name.replace("_", " ")))
    if device.programming and (origin := device.programming.shape_origin):
        parts[origin].append("the programming error's shape")
    return {origin: names for origin, names in parts.items() if names}


_TEMPLATE = Prose.beside(__file__, has_no_time_scale, missing_limits, parts_by_origin)
