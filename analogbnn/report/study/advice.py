"""What to try next. Each step follows from a finding, and none is offered that the findings rule out."""

import numpy as np

from analogbnn.report.content import NextStep
from analogbnn.studies.results import IDEAL, Study
from crossbar import Hardware
from crossbar.programming.spec import Spec, specify

LARGE_ERROR = 0.5  # of the read noise: far beyond the margin, which is a shift of 0.1
# By the effect that does the most harm alone.
_CURES = {
    "mean levels": "bit slicing (slices = 2) in `hardware`, or a device with more levels",
    "noise range and levels": "a noise cell with a wider range or more levels",
    "reachable stds": "a device whose noise can be set apart from its conductance",
    "programming error": "more accurate programming",
    "noise spread": "a device with less device-to-device variation",
    "stuck devices": "fewer stuck-at faults",
    "drift": "reprogramming sooner, or `recalibrate=True`",
    "wire resistance": "smaller tiles in `hardware`, for less IR drop",
    "DAC": "more dac_bits in `hardware`",
    "ADC": "more adc_bits or smaller tiles in `hardware`",
    "output noise": "a quieter readout",
    "slow noise": "a device with less 1/f and telegraph noise, or a longer prediction_time in `hardware`",
    "I-V non-linearity": "a lower read_voltage, or bit_serial inputs, in `hardware`",
    "output gain and offset": "`recalibrate=True`",
    "output saturation": "smaller tiles in `hardware`, for less current in a column",
}
_CURED_BY_WRITE_VERIFY = {"programming error", "stuck devices"}
_SEEN_BY_TRAINING = {"mean levels", "noise range and levels", "reachable stds", "DAC", "ADC"}


def programming_over_read_noise(spec: Spec) -> float:
    """Of an intrinsic device, in the median over its range; otherwise 0."""
    if not (spec.device_std and spec.fixed_error):
        return 0.0
    span = np.linspace(spec.low, spec.high)
    return float(np.median(spec.fixed_error(span) / spec.device_std(span).clip(1e-30)))


def next_step(result: Study) -> NextStep | None:
    outputs, settings = result.analog.comparison.outputs, result.sampling
    if result.analog.comparison.loses_samples:
        return NextStep("see how short a correlation time the device needs.", "solve", {})
    if outputs.verdict == "inconclusive":
        inputs = min(outputs.inputs_needed or 0, result.examples["test"] or 0)
        more = {"samples": outputs.samples_needed, "inputs": inputs if inputs > settings.inputs else None}
        more = {name: count for name, count in more.items() if count}
        return NextStep("decide it with more Monte Carlo samples or inputs.", "study", more) if more else None
    if not result.has_hardware:
        return NextStep("add the device's limits and the circuit.", "study", {"ideal": False})
    if outputs.verdict == "equivalent":
        if result.analog.hardware.layers or result.analog.hardware.cost != Hardware().cost:  # a design already
            return None if result.chip_yield else NextStep("see how chips differ.", "study", {"chips": 20})
        return NextStep("find the cheapest chip that keeps this, and what the device must meet.", "solve", {})
    if result.chips[IDEAL].comparison.outputs.verdict == "different":
        return (
            None if result.budget else NextStep("find the layers in which the shape shows.", "study", {"budget": True})
        )
    if not settings.optimise:
        return NextStep("fit the mapping to the calibration inputs.", "study", {"optimise": True})
    if _cause(result) in _CURED_BY_WRITE_VERIFY and not settings.write_verify:
        return NextStep("make up for the errors while the chip is programmed.", "study", {"write_verify": True})
    return NextStep("find a circuit that keeps the network, or what the device lacks.", "solve", {})


def advice(result: Study) -> str:
    """For a chip that is different."""
    steps = []
    if result.chips[IDEAL].comparison.outputs.verdict == "different":
        steps.append("a device whose noise is nearer a Gaussian, since no circuit removes the effect of its shape")
        if result.provenance.train_noise != "device":
            steps.append("training with the device's own shape")
    elif result.has_hardware:
        steps = _for_the_hardware(result)
    return f"What to try: {'; '.join(steps)}." if steps else ""


def _cause(result: Study) -> str | None:
    cause = next(iter(result.causes), None)
    if cause and " + " in cause:  # of a large network, whose cells are judged as one
        return "programming error" if "programming error" in cause else cause.partition(" + ")[0]
    return cause


def _for_the_hardware(result: Study) -> list[str]:
    cause, settings = _cause(result), result.sampling
    steps = [_CURES.get(cause or "", "another circuit in `hardware`")]
    if not settings.optimise:
        steps.insert(0, "the optimised mapping")
    elif cause in _CURED_BY_WRITE_VERIFY and not settings.write_verify:
        steps.insert(0, "`write_verify=True`")
    elif cause in ("mean levels", "DAC", "ADC") and not settings.distil:
        steps.insert(0, "`distil=True`")
    if cause == "DAC" and result.analog.hardware.input_scaling == "fixed":
        steps.insert(0, 'input_scaling = "per-read" in `hardware`')
    if result.budget is None:
        steps.append("`budget=True`, which ranks the causes")
    can_train = result.analog.comparison.uncertainty_kept is not None and not result.trained_for_device
    futile = programming_over_read_noise(specify(result.device, result.analog.hardware)) >= LARGE_ERROR
    if can_train and not futile and (cause is None or cause in _SEEN_BY_TRAINING):
        steps.append("hardware-aware training, with `train_for_device`")
    return steps
