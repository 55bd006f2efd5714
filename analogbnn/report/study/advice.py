"""What to try next. Each step follows from a finding, and none is offered that the findings rule out."""

from analogbnn.report.content import NextStep
from analogbnn.report.study.budget_panel import about_the_suggestion
from analogbnn.studies.measured_tiles import OFF_TARGET
from analogbnn.studies.results import Study
from crossbar import Hardware
from crossbar.cell_kinds import cell_of
from crossbar.nonidealities import BY_NAME, NonIdeality
from crossbar.nonidealities.noise_shape import NoiseShape
from crossbar.programming.spec import specify

LARGE_ERROR = 0.5  # of the read noise: far beyond the margin, which is a shift of 0.1
_FAIR_CHANCE = 4  # times the inputs, which halves an interval


def next_step(result: Study) -> NextStep | None:
    _, leading = result.analog.comparison.leading
    settings = result.sampling
    if result.is_real and leading.verdict != "inconclusive":
        may_help = leading.verdict == "different" and _may_recalibrate(result)
        return NextStep("fit its columns' gains again.", "study", {"recalibrate": True}) if may_help else None
    if result.with_copies and result.with_copies.keeps_it:
        return NextStep("program copies of the posterior.", "study", {"copies": result.with_copies.copies})
    if result.analog.comparison.loses_samples:
        return NextStep("see how short a correlation time the device needs.", "solve", {})
    if leading.verdict == "inconclusive":
        return _to_decide(result)
    if not result.has_hardware:
        return NextStep("add the device's limits and the circuit.", "study", {"ideal": False})
    if leading.verdict == "equivalent":
        if result.analog.hardware.layers or result.analog.hardware.cost != Hardware().cost:  # a design already
            return None if result.chip_yield else NextStep("see how chips differ.", "study", {"chips": 20})
        return NextStep("find the cheapest chip that keeps this, and what the device must meet.", "solve", {})
    if _cause(result) is NoiseShape:
        return (
            None if result.budget else NextStep("find the layers in which the shape shows.", "study", {"budget": True})
        )
    if not settings.optimise:
        return NextStep("fit the mapping to the calibration inputs.", "study", {"optimise": True})
    if (cause := _cause(result)) and cause.shows_on_writing and _may_verify(result):
        return NextStep("make up for the errors while the chip is programmed.", "study", {"write_verify": True})
    return NextStep("find a circuit that keeps the network, or what the device lacks.", "solve", {})


def advice(result: Study) -> str:
    """For a chip that is different."""
    steps = []
    if result.is_real:
        steps = ["recalibration"] * _may_recalibrate(result)
        steps += [cause.remedy] if (cause := _cause(result)) and not steps else []
        steps += ["programming the worst tiles again"] * (next(iter(result.causes), "") == OFF_TARGET)
    elif _cause(result) is NoiseShape:
        steps.append(NoiseShape.remedy)
        if result.provenance.train_noise != "device":
            steps.append("training with the device's own shape")
    elif result.has_hardware:
        steps = _for_the_hardware(result)
    return f"What to try: {'; '.join(steps)}." if steps else ""


def _to_decide(result: Study) -> NextStep | None:
    outputs = result.analog.comparison.outputs
    needed = outputs.inputs_needed or 0
    available = result.examples["test"] or 0
    # The count is rough, and many times the inputs have a fair chance whatever it says.
    is_out_of_reach = needed > 2 * available and available < _FAIR_CHANCE * result.sampling.inputs
    if is_out_of_reach and not outputs.samples_needed and result.has_hardware:
        return NextStep(
            "the test set is too small to decide it, so find a circuit that is clearly within.", "solve", {}
        )
    inputs = min(needed, available)
    more = {"samples": outputs.samples_needed, "inputs": inputs if inputs > result.sampling.inputs else None}
    more = {name: count for name, count in more.items() if count}
    return NextStep("decide it with more Monte Carlo samples or inputs.", "study", more) if more else None


def _may_recalibrate(result: Study) -> bool:
    """It mends the tiles' own errors, and none of a simulated circuit's."""
    cause, part = next(iter(result.causes.items()), ("", 0.0))
    is_of_the_tiles = cause == OFF_TARGET or bool(result.error_budget and part <= result.error_budget.unexplained)
    return is_of_the_tiles and not result.sampling.recalibrate


def _may_verify(result: Study) -> bool:
    return not (result.sampling.write_verify or result.analog.hardware.copies)


def _cause(result: Study) -> type[NonIdeality] | None:
    return BY_NAME.get(next(iter(result.causes), "")) if result.has_hardware else NoiseShape


def _for_the_hardware(result: Study) -> list[str]:
    cause = _cause(result)
    settings = result.sampling
    hardware = result.analog.hardware
    steps = [cause.remedy if cause else "another circuit in `hardware`"]
    if result.error_budget and (suggestion := result.error_budget.suggestion):
        is_the_remedy = cause and cause.of(hardware).eased(specify(result.device, hardware))
        steps = [about_the_suggestion(suggestion), *([] if is_the_remedy else steps)]
    if not settings.optimise:
        steps.insert(0, "the optimised mapping")
    elif cause and cause.shows_on_writing and _may_verify(result):
        steps.insert(0, "`write_verify=True`")
    if cause and cause.needs_ranges and hardware.input_scaling == "fixed":
        steps.insert(0, 'input_scaling = "auto" in `hardware`')
    can_train = result.analog.comparison.uncertainty_kept is not None and not result.trained_for_device
    is_futile = cell_of(specify(result.device, hardware)).error_over_noise >= LARGE_ERROR
    if can_train and not (is_futile or hardware.copies) and (cause is None or cause.seen_by_training):
        steps.append("hardware-aware training, with `train_for_device`")
    return steps
