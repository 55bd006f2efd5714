"""What to try next. Each step follows from a finding, and none is offered that the findings rule out."""

from analogbnn.analyses.chip_yield import YIELD
from analogbnn.analyses.error_budget import ERROR_BUDGET, about_the_suggestion
from analogbnn.analyses.lifetime import LIFETIME
from analogbnn.analyses.measured_tiles import OFF_TARGET
from analogbnn.analyses.with_copies import WITH_COPIES
from analogbnn.display.content import NextStep
from analogbnn.studies.results import Study
from crossbar import Hardware
from crossbar.cell_kinds import cell_of
from crossbar.nonidealities import BY_NAME, NonIdeality
from crossbar.nonidealities.read_noise_errors import NoiseShape

LARGE_ERROR = 0.5  # of the read noise: far beyond the margin, which is a shift of 0.1
_FAIR_CHANCE = 4  # times the inputs, which halves an interval


def next_step(result: Study) -> NextStep | None:
    """A chip that was given keeps its mapping, so no step designs another in its place."""
    _, leading = result.leading
    if is_poorly_calibrated(result) and not result.is_given:
        return None  # only the user has typical inputs
    copies = result.record(WITH_COPIES)
    if copies and copies.keeps_it and not result.is_given:
        return NextStep("program copies of the posterior.", "study", {"copies": copies.copies})
    if result.analog.comparison.loses_samples:
        return _to_solve(result, "see how short a correlation time the device needs.")
    if leading.verdict == "inconclusive":
        return None if result.has_real_copies else _to_decide(result)
    if not result.has_hardware:
        return NextStep("add the device's limits and the circuit.", "study", {"ideal": False})
    if result.is_real:
        may_help = result.analog.comparison.outputs.verdict == "different" and _may_recalibrate(result)
        return NextStep("fit its columns' gains again.", "study", {"recalibrate": True}) if may_help else None
    if leading.verdict == "equivalent" and "different" not in result.score_verdicts.values():
        hardware = result.analog.hardware
        if result.is_given or hardware.layers or hardware.cost != Hardware().cost:  # a design already
            return None if result.record(YIELD) else NextStep("see how chips differ.", "study", {"chips": 20})
        return _to_solve(result, "find the cheapest chip that keeps this, and what the device must meet.")
    if _cause(result) is NoiseShape or result.is_given:
        return None if result.budget else NextStep("simulate each cause and layer alone.", "study", {"budget": True})
    if not result.sampling.optimise:
        return NextStep("fit the mapping to the calibration inputs.", "study", {"optimise": True})
    if _may_verify(result):
        return NextStep("make up for the errors while the chip is programmed.", "study", {"write_verify": True})
    return _to_solve(result, "find a circuit that keeps the network, or what the device lacks.")


def is_poorly_calibrated(result: Study) -> bool:
    """Its converters clip, and the error budget, which knows only the calibration inputs, sees little of its error."""
    budget, outputs = result.record(ERROR_BUDGET), result.analog.comparison.outputs
    if not (result.clips and budget and outputs.verdict == "different") or result.is_real:
        return False
    return budget.predicted < outputs.distance / 2


def _to_solve(result: Study, purpose: str) -> NextStep | None:
    arguments: dict[str, object] = {} if result.level == "outputs" else {"level": result.level}
    if result.record(LIFETIME):  # the verdict is the new chip's, and solve takes no list of ages
        arguments["age"] = None
    return None if result.is_given else NextStep(purpose, "solve", arguments)


def things_to_try(result: Study) -> list[str]:
    """For a chip that is different."""
    steps = []
    if is_poorly_calibrated(result):
        steps = ["`calibration` inputs that are like these"]
    elif result.is_real:
        steps = ["recalibration"] * _may_recalibrate(result)
        steps += [cause.remedy] if (cause := _cause(result)) and not steps else []
        steps += ["programming the worst tiles again"] * (next(iter(result.causes), "") == OFF_TARGET)
    elif _cause(result) is NoiseShape:
        steps.append(NoiseShape.remedy)
        if result.provenance.train_noise != "device":
            steps.append("training with the device's own shape")
    elif result.has_hardware:
        steps = _for_the_hardware(result)
    return steps


def _to_decide(result: Study) -> NextStep | None:
    _, leading = result.leading
    needed = leading.inputs_needed or 0
    available = result.test_size
    # The count is rough, and many times the inputs have a fair chance whatever it says.
    is_out_of_reach = needed > 2 * available and available < _FAIR_CHANCE * result.sampling.inputs
    if is_out_of_reach and not leading.samples_needed and result.has_hardware:
        return _to_solve(result, "the test set is too small to decide it, so find a circuit that is clearly within.")
    inputs = min(needed, available)
    more = {"samples": leading.samples_needed, "inputs": inputs if inputs > result.sampling.inputs else None}
    more = {name: count for name, count in more.items() if count}
    return NextStep("decide it with more Monte Carlo samples or inputs.", "study", more) if more else None


def _may_recalibrate(result: Study) -> bool:
    """It mends the tiles' own errors, and none of a simulated circuit's."""
    budget = result.record(ERROR_BUDGET)
    is_of_the_tiles = next(iter(result.causes), "") == OFF_TARGET or bool(budget and budget.explains_little)
    return is_of_the_tiles and not result.sampling.recalibrate


def _may_verify(result: Study) -> bool:
    """It is offered only if the chip could pass without the errors that it sees."""
    cause = _cause(result)
    if result.sampling.write_verify or result.analog.hardware.copies or not (cause and cause.shows_on_writing):
        return False
    outputs = result.analog.comparison.outputs
    of_writing = sum(part for name, part in result.causes.items() if BY_NAME[name].shows_on_writing)
    return outputs.distance - of_writing < outputs.margin


def _cause(result: Study) -> type[NonIdeality] | None:
    return BY_NAME.get(next(iter(result.causes), "")) if result.has_hardware else NoiseShape


def _for_the_hardware(result: Study) -> list[str]:
    cause = _cause(result)
    settings = result.sampling
    hardware = result.analog.hardware
    steps = [cause.remedy if cause else "another circuit in `hardware`"]
    budget = result.record(ERROR_BUDGET)
    if budget and (suggestion := budget.suggestion):
        is_the_remedy = cause and cause.of(hardware).eased(result.spec)
        steps = [about_the_suggestion(suggestion), *([] if is_the_remedy else steps)]
    if not settings.optimise:
        steps.insert(0, "the optimised mapping")
    elif _may_verify(result):
        steps.insert(0, "`write_verify=True`")
    if cause and cause.needs_ranges and hardware.input_scaling == "fixed":
        steps.insert(0, 'input_scaling = "auto" in `hardware`')
    has_a_given_posterior = "posterior" in (result.provenance.training or {})  # which the command cannot train
    is_bayesian = result.analog.comparison.uncertainty_kept is not None
    can_train = is_bayesian and not (result.trained_for_device or has_a_given_posterior)
    is_futile = cell_of(result.spec).error_over_noise >= LARGE_ERROR
    if can_train and not (is_futile or hardware.copies) and (cause is None or cause.seen_by_training):
        steps.append("hardware-aware training, with `train_for_device`")
    return steps
