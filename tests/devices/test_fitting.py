import numpy as np
import pytest
from scipy import signal, special, stats

import devices
from devices import Shape
from devices.fitting.moments import moments
from devices.fitting.trend import correlate, find_trend

RNG = np.random.default_rng


def noise(text, size, lag1=0.0, seed=0):
    """Readings of a shape, whose normal scores follow a first-order autoregression."""
    scores = signal.lfilter([np.sqrt(1 - lag1**2)], [1, -lag1], RNG(seed).normal(size=size + 500))[500:]
    return scores if text == "gaussian" else Shape.parse(text).ppf(special.ndtr(scores))


def warned(fit, word):
    return any(word in warning for warning in fit.warnings)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "gaussian",
        "laplace",
        "student-t:5",
        "lognormal:0.4",
        "mirrored-lognormal:0.4",
        "cusp:0.2,0.9",
        "bell:0.05,0.7",
        "mixture:0.75,-0.5,0.5,0.25,1.5,0.5",
    ],
)
def test_the_true_family_wins_and_its_parameters_are_recovered(text):
    truth, fit = Shape.parse(text), devices.fit(50 + 0.2 * noise(text, 50_000), unit="uS")
    assert fit.family == truth.family
    for found, true in zip(fit.parameters, truth.parameters, strict=True):
        assert abs(found.value - true) < found.high - found.low < 0.4 * abs(true)
        assert found.identified
    assert fit.device.read_noise.std.values == pytest.approx([2e-7], rel=0.03)
    assert not any(
        warned(fit, word)
        for word in ("Poor", "stationary", "Correlation", "Quantis", "few", "hum", "Clipping", "Outliers")
    )


def test_a_stray_reading_does_not_move_a_bounded_family():
    values = noise("cusp:0.2,0.9", 50_000)
    values[25_000] = 200
    fit = devices.fit(values, family="cusp")
    assert fit.shape.parameters == pytest.approx((0.2, 0.9), rel=0.1)
    assert warned(fit, "Outliers")


@pytest.mark.slow
@pytest.mark.in_full
def test_what_no_family_fits_is_empirical_and_a_forced_family_says_it_fits_badly():
    rng = RNG(0)
    values = rng.choice([0, 1, 2, 3, 4.0], 30_000) + rng.normal(0, 0.12, 30_000)
    fit = devices.fit(values)
    assert fit.family == "empirical" and warned(fit, "tails are assumed")
    assert stats.kstest(stats.zscore(values), fit.shape.cdf).statistic < 0.02
    assert warned(devices.fit(values, family="laplace"), "Poor fit")


def test_parameters_that_the_data_cannot_fix_are_flagged():
    fit = devices.fit(noise("bell:50,0.5", 10_000), family="bell")
    assert not any(parameter.identified for parameter in fit.parameters)
    assert warned(fit, "coincide")


def test_a_coarse_instrument_neither_hides_the_family_nor_inflates_the_std():
    fit = devices.fit(50 + 0.8 * np.round(noise("laplace", 50_000) / 0.8), unit="uS")
    assert fit.family == "laplace" and warned(fit, "Quantisation")
    assert fit.states[0].as_read.std > 1.015e-6
    assert fit.states[0].std == pytest.approx(1e-6, rel=0.012)


@pytest.mark.parametrize("lag1", [0, 0.9])
@pytest.mark.parametrize("text", ["gaussian", "laplace"])
def test_intervals_cover_the_truth(text, lag1):
    shape, covered, covered_if_independent = Shape.parse(text), [], []
    for seed in range(120):
        values = noise(text, 20_000, lag1, seed)
        found = (
            moments(values, len(values) / correlate(values).inflation, RNG(seed)).widened_for(shape).estimates.values()
        )
        truths = (1, shape.skew, shape.excess_kurtosis)
        covered.append([each.low < truth < each.high for each, truth in zip(found, truths, strict=True)])
        covered_if_independent.append(abs(values.std() - 1) < 1.96 * np.sqrt((shape.excess_kurtosis + 2) / 80_000))
    assert (np.abs(np.mean(covered, axis=0) - 0.95) < 3 * np.sqrt(0.95 * 0.05 / 120)).all()
    assert (np.mean(covered_if_independent) > 0.85) == (lag1 == 0)


def test_correlation_time_is_that_of_the_autoregression():
    fit = devices.fit(noise("gaussian", 200_000, 0.9), interval=1e-3, family="gaussian")
    assert fit.device.correlation.time == pytest.approx(-1e-3 / np.log(0.9), rel=0.1)
    assert fit.device.correlation.independent_interval == pytest.approx(1e-3 * np.log(0.05) / np.log(0.9), rel=0.15)
    assert fit.family == "gaussian" and warned(fit, "Hz") and not warned(fit, "stationary")


def test_drift_and_jumps_are_removed_and_the_figures_as_read_are_kept():
    t = np.arange(40_000)
    values = noise("laplace", len(t)) + 4 * np.sin(t / 15_000) + 9 * (t >= 12_345) - 6 * (t >= 30_000)
    fit = devices.fit(values)
    state = fit.states[0]
    assert state.trends[0].jumps == pytest.approx((12_345, 30_000), abs=2)
    assert fit.family == "laplace" and warned(fit, "Non-stationary")
    assert state.std == pytest.approx(1, abs=0.02)
    expected = (values.mean(), values.std(ddof=1), stats.skew(values), stats.kurtosis(values))
    assert (state.as_read.mean, state.as_read.std, state.as_read.skew, state.as_read.excess_kurtosis) == pytest.approx(
        expected
    )
    assert state.as_read.lag1 == pytest.approx(np.corrcoef(values[1:], values[:-1])[0, 1], abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_telegraph_noise_is_not_mistaken_for_jumps(seed):
    levels = np.cumsum(RNG(seed).random(50_000) < 0.03) % 2
    assert find_trend(5 * levels + noise("gaussian", 50_000, seed=seed), 2000).baseline is None


def cells(mean, std, count, spread=0.0, text="gaussian", reads=1500):
    seed = round(1000 * (mean + std))
    return mean + std * RNG(seed).lognormal(0, spread, (count, 1)) * noise(text, count * reads, seed=seed).reshape(
        count, -1
    )


def test_noise_that_follows_conductance_makes_an_intrinsic_card():
    fit = devices.fit({g: cells(g, g / 50, 25, spread=0.2) for g in (10, 20, 40)}, unit="uS", family="gaussian")
    card = fit.device
    assert (card.kind, fit.family, fit.one_shape) == ("intrinsic", "gaussian", True)
    assert card.read_noise.std([10e-6, 30e-6]) == pytest.approx([0.2e-6, 0.6e-6], rel=0.15)
    assert card.read_noise.spread == pytest.approx(0.2, abs=0.05)
    assert (card.conductance.minimum, card.conductance.maximum) == pytest.approx((10e-6, 40e-6), rel=1e-3)


def test_one_cell_a_state_gives_a_constant_std_and_different_shapes_are_noticed():
    states = {10: cells(10, 0.1, 1, reads=9000), 40: cells(40, 0.7, 1, text="uniform", reads=9000)}
    fit = devices.fit(states, unit="uS", family="gaussian")
    assert fit.device.read_noise.std.values == pytest.approx([0.5e-6], rel=0.02)
    assert warned(fit, "one cell a state") and not fit.one_shape


def test_noise_that_follows_a_setting_makes_a_tunable_card():
    card = devices.fit({std: cells(30, std, 2) for std in (0.1, 0.5, 2)}, unit="uS", family="gaussian").device
    assert card.kind == "tunable"
    assert (card.noise_range.minimum, card.noise_range.maximum) == pytest.approx((1e-7, 2e-6), rel=0.05)


def test_programming_and_relaxation_fill_their_own_parts_of_a_card():
    base = devices.load("mtj")
    scatter = {g: cells(g, g / 20, 1, text="lognormal:0.5") for g in (6, 12, 18)}
    card = devices.fit(scatter, unit="uS", kind="programming", card=base).device
    assert card.programming.shape.family == "lognormal"
    assert card.programming.std(12e-6) == pytest.approx(0.6e-6, rel=0.1)
    moved = {
        g: g + RNG(g).normal(size=(400, 1)) + (RNG(g + 1).normal(-0.1 * g, 0.3, (400, 1))) * [0, 1, 2] for g in (6, 18)
    }
    card = devices.fit(moved, unit="uS", kind="relaxation", ages=[0, 10, 1000], card=card, family="gaussian").device
    assert card.drift.ages == (10, 1000)
    assert card.drift.shift[1](12e-6) == pytest.approx(-2.4e-6, rel=0.05)
    assert card.drift.std[0](12e-6) == pytest.approx(0.3e-6, rel=0.1)
    assert card.replace(programming=None, drift=None) == base


@pytest.mark.slow
def test_artefacts_are_named():
    values = noise("gaussian", 5000)
    assert warned(devices.fit(values.clip(max=0.8), family="gaussian"), "Clipping")
    assert warned(devices.fit([values, values.clip(max=0.8)], family="gaussian"), "Clipping")
    assert warned(devices.fit(values + 2 * np.sin(np.arange(5000) / 3), family="gaussian"), "hum")
    assert warned(devices.fit([10 + values, 40 + values], family="gaussian"), "differ in conductance")


def test_readings_with_no_unit_change_only_a_cards_shape():
    before = devices.load("rram")
    card = devices.fit(noise("laplace", 5000), card=before).device
    assert (card.shape.family, card.kind, card.read_noise.std) == ("laplace", "intrinsic", before.read_noise.std)


def test_few_readings_still_fit_with_a_warning():
    fit = devices.fit([1.0, 1.2, 0.9, 1.1, 1.05, np.nan, 0.95, 9.9e37, 1.3, 0.8, 1.01])
    assert (fit.family, fit.states[0].as_read.n) == ("gaussian", 9)
    assert warned(fit, "Too few") and warned(fit, "Dropped 2") and warned(fit, "No unit")


@pytest.mark.parametrize(
    ("readings", "options", "cause"),
    [
        ([1, 2, 3], {}, "needs 8"),
        ([5.0] * 50, {}, "all the same"),
        (np.arange(5000.0), {}, "no noise left"),
        ({}, {}, "no readings"),
        (np.ones((2, 3, 4)), {}, "cells, reads"),
        (range(20), {"family": "gauss"}, "'gaussian'"),
        (range(20), {"windw": 100}, "'window'"),
        (range(20), {"unit": "W"}, "unknown unit"),
        (range(20), {"unit": "nA"}, "read voltage"),
        (range(20), {"kind": "programming"}, "`unit`"),
        (range(20), {"kind": "relaxation", "unit": "uS"}, "age"),
    ],
)
def test_bad_input_names_its_cause(readings, options, cause):
    with pytest.raises(ValueError, match=cause):
        devices.fit(readings, **options)
