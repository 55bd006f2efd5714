"""What a study had to assume, because the card or the hardware does not say."""

from collections import defaultdict
from typing import get_args

from analogbnn.display.figures import show_si
from analogbnn.studies.results import Study
from crossbar.nonidealities.output_noise import OutputNoise
from crossbar.programming.spec import Spec, missing_limits, specify
from crossbar.programming.time_scales import prediction_time, read_period
from devices import Device
from devices.cards.sections import Origin

OPTIMISTIC = (
    "This hardware has no circuit noise, so the result is optimistic: real chips have an output_noise of 0.08 to 0.29."
)
_PARTS = {"conductance": "conductance range", "programming": "programming error", "nonlinearity": "I-V curve"}


def what_the_card_lacks(result: Study) -> list[str]:
    return what_the_spec_lacks(specify(result.device, result.analog.hardware)) if result.has_hardware else []


def what_the_spec_lacks(spec: Spec) -> list[str]:
    device = spec.device
    lacking = missing_limits(spec)
    if not lacking and not (spec.levels or spec.programming):
        lacking.append("levels or programming error for the means")
    remedy = "With no such limits, the chip is too good. Fit them from measurements, or set them in `hardware`."
    found = [f"The card has no {', and no '.join(lacking)}. {remedy}"] if lacking else []
    if _has_no_time_scale(spec) and "measured" in device.origins:
        found.append("The card has no read interval or correlation time, so its reads are taken to be independent.")
    elif device.version == 1 and device.correlation and device.correlation.origin == "measured":
        found.append("The card has no spectrum, so it leaves out slow noise, such as drift and jumps between reads.")
    if device.drift and spec.hardware.age is None:
        found.append("The card has drift, but no `age` is given, so the chip is newly programmed.")
    return [" ".join(found)] if found else []


def _has_no_time_scale(spec: Spec) -> bool:
    return not (spec.device.correlation or spec.device.spectrum or spec.hardware.correlation_time)


def assumptions(spec: Spec, has_hardware: bool = True) -> list[str]:
    """The main ones, in one sentence."""
    origins = spec.device.origins
    assumed = {
        "a device that was not measured": "measured" not in origins,
        "independent reads": has_hardware and _has_no_time_scale(spec) and "measured" not in origins,
        "no circuit noise, which is optimistic": has_hardware and not OutputNoise.of(spec.hardware).output_noise,
    }
    listed = "; ".join(what for what, holds in assumed.items() if holds)
    return [*_origins_of(spec.device), *([f"Assumed: {listed}."] if listed else [])]


def _origins_of(device: Device) -> list[str]:
    """For a card with any measurement."""
    parts = defaultdict(list)
    for name, section in device.sections.items():
        parts[section.origin].append(_PARTS.get(name, name.replace("_", " ")))
    if device.programming and (origin := device.programming.shape_origin):
        parts[origin].append("the programming error's shape")
    if "measured" not in parts:
        return []
    return [
        " ".join(f"{origin.capitalize()}: {', '.join(parts[origin])}." for origin in get_args(Origin) if parts[origin])
    ]


def about_the_noise(result: Study) -> list[str]:
    if not result.has_hardware:
        return []
    spec = specify(result.device, result.analog.hardware)
    return [*([] if result.analog.hardware.output_noise else [OPTIMISTIC]), *_about_slow_noise(spec)]


def _about_slow_noise(spec: Spec) -> list[str]:
    device, hardware = spec.device, spec.hardware
    if not device.spectrum or hardware.correlation_time or not hardware.device_limits:
        return []
    duration = prediction_time(device, hardware)
    found = []
    if spec.slow_noise > 0.1:
        found.append(
            f"Only {(1 + spec.slow_noise**2) ** -0.5:.0%} of the read noise's std varies within a prediction of "
            f"{show_si(duration, 's')}. The rest is a fixed error. prediction_time sets that time."
        )
    if (
        not hardware.read_interval
        and (lag1 := device.spectrum.correlation(read_period(device, hardware), duration)) > 0.2
    ):
        found.append(
            f"Successive reads are drawn as independent, though they would correlate by {lag1:.2f}. Set read_interval "
            "to simulate that."
        )
    return [" ".join(found)] if found else []
