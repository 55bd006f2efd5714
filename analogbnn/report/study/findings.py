"""A study's findings, and what limits them, in plain words."""

from analogbnn.analyses.analysis import IDEAL, NEAREST
from analogbnn.analyses.shape_risk import worst_of_each_layer
from analogbnn.comparing.verdicts import NO_VERDICT, Distance
from analogbnn.deployment.digital_cost import WAITING
from analogbnn.display.distances import with_interval
from analogbnn.display.figures import plural, show_si
from analogbnn.display.labels import score_name, show_score
from analogbnn.report.device_panel import origin_caution
from analogbnn.report.study.advice import LARGE_ERROR
from analogbnn.report.study.card_gaps import about_the_noise, assumptions, what_the_card_lacks
from analogbnn.studies.results import Study
from crossbar.cell_kinds import cell_of
from crossbar.engines import engine_named
from crossbar.programming.spec import extrapolations, specify

_FEW_INPUTS = 30


def findings(result: Study) -> list[str]:
    found = [_about_outputs(result), *_about_the_mapping(result), *_cause(result), *_about_predictions(result)]
    return [*found, *result.gathered(lambda analysis: analysis.findings)]


def warnings(result: Study) -> list[str]:
    """What the reader must know before using the verdict."""
    spec = specify(result.device, result.analog.hardware)
    found = [*what_the_card_lacks(result), *result.provenance.cautions, *result.cautions]
    found += result.gathered(lambda analysis: analysis.warnings)
    found += [f"{message}." for message in extrapolations(spec)]
    if not engine_named(result.sampling.engine).draws_shape:
        found.append(
            "The gaussian engine was used. It assumes that the noise's shape does not matter, so this run is no "
            "evidence for that."
        )
    return [*found, *assumptions(spec, result.has_hardware)]


def cautions(result: Study) -> list[str]:
    found = [*about_the_noise(result), *origin_caution(result.device)]
    if result.calibrated_on_test:
        found.append(
            "Without `calibration`, up to half of the test inputs calibrated the chip. The verdicts and the scores "
            "take only the others. More calibration inputs would give a better chip."
        )
    if result.saves_time:
        found.append(
            "To save time, no other chip was simulated beside this one. Where they apply, `full=True` adds the ideal "
            "device, the nearest-level chip, held weights and more shifted inputs."
        )
    if digital := [name for name, place in result.placement.items() if place != "analog"]:
        share = 1 - result.analog.cost.analog_share
        found.append(
            f"These layers are not on arrays, and take {share:.1%} of the multiply-adds: {', '.join(digital)}."
        )
    if result.sampling.inputs < _FEW_INPUTS:
        found.append(f"With only {result.sampling.inputs} inputs the intervals are rough.")
    hardware, cost = result.analog.hardware, result.analog.cost
    if hardware.read_interval is None and cost.items[WAITING].time:
        found.append(
            f"The chip waits {show_si(cost.read_period, 's')} after each read for independent noise, so a prediction "
            f"of {cost.samples} samples takes {show_si(cost.latency, 's')}. Set read_interval to read faster."
        )
    spec = specify(result.device, hardware)
    if result.analog.comparison.effective_samples is not None:
        found.append("The scores come from one run of correlated noise. Their intervals leave out how runs differ.")
    if hardware.copies:
        found.append(
            f"The scores are of this chip's {hardware.copies} copies, and their intervals leave out how other draws "
            "would differ. The distances take further copies, programmed in the same way, against the network with "
            "its weights held for each input."
        )
    layers = result.analog.layers.values()
    deterministic = result.analog.comparison.uncertainty_kept is None
    unreached = sum(each.stds_below_floor + each.stds_above_ceiling for each in layers)
    samples_by_reading = not (deterministic or hardware.copies)
    if (share := unreached / sum(each.rows * each.columns for each in layers)) > 0.05 and samples_by_reading:
        within = "None of the weights' stds is" if share > 0.995 else f"{1 - share:.0%} of the weights' stds are"
        found.append(f"{within} within the device's range.")
        if cell_of(spec).noise_ratio == 1:
            found[-1] += " The card assumes one std at every conductance, which limits that reach."
    if samples_by_reading and (ratio := cell_of(spec).error_over_noise) >= LARGE_ERROR:
        found.append(
            f"The fixed errors are about {ratio:.2g} times the read noise, and a gain that magnifies one magnifies "
            "the other. No training makes such a chip's outputs equivalent, so judge it by the other two verdicts."
        )
    if clipped := sum(each.conductances_clipped_at_zero for each in layers):
        found.append(f"Errors would have made {clipped:,} conductances negative. They are 0, which biases the means.")
    if result.trained_for_device:
        found.append(
            "The software network here is the one trained for the device, except where it is called otherwise."
        )
    if result.provenance.train_noise == "device":
        found.append(
            "The software network draws the device's own shape, so this run is no test of whether shape matters."
        )
    if risky := [f"{name} ({each.at_risk})" for name, each in worst_of_each_layer(result).items() if each.at_risk]:
        found.append(f"These layers' own noise is far from Gaussian: {', '.join(risky)}.")
    found.append("The verdict is for one programmed chip and inputs like these. It does not cover the far tails.")
    return found


def _figure(distance: Distance) -> str:
    return with_interval(distance).replace("(", "(95% interval ")


def _cause(result: Study) -> list[str]:
    has_both = result.has_hardware and IDEAL in result.chips
    if not has_both or result.analog.hardware.copies or not engine_named(result.sampling.engine).draws_shape:
        return []
    ideal, realistic = result.chips[IDEAL].comparison.outputs, result.analog.comparison.outputs
    alone = f"The device's noise shape alone, on otherwise perfect hardware, is {ideal.verdict} at {_figure(ideal)}."
    if ideal.verdict == "equivalent" and realistic.verdict == "different":
        alone += " So the gap comes from the device's limits or the circuit, not from the shape."
    elif ideal.verdict == "different":
        alone += " So the shape itself matters for this network."
    return [alone]


def _about_outputs(result: Study) -> str:
    comparison = result.analog.comparison
    outputs, kept = comparison.outputs, comparison.uncertainty_kept
    if kept is None:
        text = (
            "The software network is deterministic, so the distance is the chip's mean squared error over the outputs' "
            f"variance between inputs: {_figure(outputs)}, against a margin of {outputs.margin:g}."
        )
    else:
        measure = result.task.epistemic_measure if result.task else "the outputs' variance"
        share = f"keeps {kept:.0%} of" if kept < 1.1 else f"has {kept:.2g} times"
        text = (
            f"The outputs, which carry the weights' uncertainty, lie at a distance of {_figure(outputs)} from the "
            f"software network's, against a margin of {outputs.margin:g}. The chip {share} the epistemic uncertainty, "
            f"as {measure}."
        )
    return text + _why(outputs)


def _about_the_mapping(result: Study) -> list[str]:
    if not (result.has_hardware and result.sampling.optimise):
        return []
    steps = {step.name for kept in result.analog.mapping.values() for step in kept}
    text = "The mapping is optimised on the calibration inputs."
    if scaled := sum(each.input_scaling != "fixed" for each in result.analog.layers.values()):
        text += f" A digital host scales each read's inputs for {scaled} of the {len(result.analog.layers)} arrays."
    if nearest := result.chips.get(NEAREST):
        far = with_interval(nearest.comparison.outputs)
        text += f" With each weight at its nearest level, the chip would lie at {far}."
    if "write-verify" in steps:
        text += " Write-verify read each row back as it was programmed."
    if result.sampling.distil:
        text += " It was distilled." if "distillation" in steps else " Distillation did not help, and was left out."
    return [text]


def _about_predictions(result: Study) -> list[str]:
    predictive = result.analog.comparison.predictive
    decisions = result.analog.comparison.decisions
    found = []
    if result.task and predictive:
        found.append(
            f"The predictive distribution is {predictive.verdict}: {result.task.predictive_measure} "
            f"{_figure(predictive)}, against a margin of {predictive.margin:g}.{_why(predictive)}"
        )
    text = f"The decisions are {decisions.verdict}.{_why(decisions, always=True)} " if decisions else ""
    scores = [
        f"{score_name(key, result.task)} {show_score(key, result.software.scores[key])} in software and "
        f"{show_score(key, result.analog.scores[key])} on the chip"
        for key in ("mae", "accuracy", "perplexity", "nll", "cosine", "neighbour_overlap")
        if key in result.software.scores
    ]
    if scores:
        text += (
            f"On the test set, with {plural(result.prediction_samples, 'sample')} a prediction: {'; '.join(scores)}."
        )
    return [*found, text.strip()] if text else found


def _why(distance: Distance, always: bool = False) -> str:
    """The reason, unless the figure before it is the reason, or the cautions have it."""
    said = distance.verdict == "different" and distance.failed == distance.checks[0].name and not always
    return "" if said or distance.failed in (None, NO_VERDICT) else f" {distance.reason}"
