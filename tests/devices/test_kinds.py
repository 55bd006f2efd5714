"""Each kind of measurement gives back the figures that made it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import devices
from devices.cards.sections import arrhenius
from devices.cards.spectrum import Terms
from devices.fitting import noise_spectrum
from devices.fitting.noise_spectrum import find_switching
from devices.fitting.structure import is_ramp

QUICK = {"unit": "uS", "family": "gaussian"}


def power_law_noise(exponent, reads, rng):
    amplitudes = np.fft.rfftfreq(4 * reads)[1:] ** (-exponent / 2)
    noise = np.fft.irfft(np.append(0, amplitudes * np.exp(2j * np.pi * rng.random(len(amplitudes)))))[:reads]
    return noise / noise.std()


def telegraph(low, high, reads, rng):
    ends = np.cumsum(rng.exponential([low, high], (reads, 2)))
    return np.searchsorted(ends, np.arange(reads)) % 2


def test_the_bias_the_scatter_and_write_failures_are_kept_apart():
    rng = np.random.default_rng(0)
    targets = rng.uniform(10, 40, 8000)
    errors = np.where(rng.random(8000) < 0.02, rng.normal(-6, 1, 8000), rng.normal(-0.02 * targets, 0.01 * targets))
    fit = devices.fit(targets + errors, targets=targets, kind="programming", **QUICK)
    model, points = fit.device.programming, np.array([15e-6, 35e-6])
    assert model.bias(points) == pytest.approx(-0.02 * points, abs=0.04e-6)
    assert model.std(points) == pytest.approx(0.01 * points, rel=0.08)
    failures = model.failures
    assert (failures.rate, failures.mean, failures.std) == pytest.approx((0.02, -6e-6, 1e-6), rel=0.2)
    pooled = fit.figures["programming_error"]
    assert (pooled["mean"], pooled["std"]) == pytest.approx((1e-6 * errors.mean(), 1e-6 * errors.std(ddof=1)))
    assert (
        devices.fit(rng.normal(targets, 0.3), targets=targets, kind="programming", **QUICK).device.programming.failures
        is None
    )
    with pytest.raises(ValueError, match="transposed"):
        devices.fit(targets[::-1], targets=targets, kind="programming", **QUICK)


@pytest.mark.parametrize("exponent", [0.8, 1.0, 1.4])
def test_the_exponent_of_1_over_f_noise_and_all_of_its_variance_stay_in_the_card(exponent):
    rng = np.random.default_rng(0)
    cells = np.array([50 + 0.1 * power_law_noise(exponent, 8192, rng) for _ in range(6)])
    card = devices.fit(cells, interval=1e-3, **QUICK).device
    assert card.spectrum.one_over_f.exponent == pytest.approx(exponent, abs=0.1) and not card.spectrum.telegraph
    varying = card.spectrum.split(8.192)[0].variances.sum()
    assert card.read_noise.std.values[0] * np.sqrt(varying) == pytest.approx(0.1e-6, rel=0.2)


@pytest.mark.parametrize(("low", "high", "noise"), [(8, 20, 0.1), (300, 100, 0.5)])
def test_telegraph_noise_keeps_its_amplitude_and_dwell_times(low, high, noise):
    rng = np.random.default_rng(0)
    trace = 50 + 0.2 * (telegraph(low, high, 100_000, rng) + rng.normal(0, noise, 100_000))
    card = devices.fit(trace, interval=1e-3, **QUICK).device
    (trap,) = card.spectrum.telegraph
    assert trap.amplitude * card.read_noise.std.values[0] == pytest.approx(0.2e-6, rel=0.03)
    assert (trap.dwell_low, trap.dwell_high) == pytest.approx((low / 1000, high / 1000), rel=0.2)


@pytest.mark.slow
def test_white_noise_has_no_spectrum_and_slow_noise_with_no_times_is_still_kept():
    trace = np.random.default_rng(0).normal(50, 0.1, 4000)
    assert devices.fit(trace, interval=1, **QUICK).device.spectrum is None
    jumped = devices.fit(trace + 0.6 * (np.arange(4000) > 2000), **QUICK).device.spectrum
    assert jumped.untimed == pytest.approx(9, rel=0.1)


def test_the_allan_variance_of_ar1_noise_is_its_closed_form():
    rho = np.exp(-1 / 20)
    traces = signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], np.random.default_rng(0).normal(size=(50, 4096)))
    allan = noise_spectrum.allan_variance(traces[:, 200:])
    for time, agrees in ((20.0, True), (30.0, False)):
        expected = noise_spectrum._allan_of(Terms(np.array([time]), np.ones(1)), allan.lengths)
        assert (np.abs(np.log(allan.variances / expected)) < 3 / np.sqrt(allan.precision)).all() == agrees


@given(st.floats(0, 2), st.sampled_from([30, 120, 5000]), st.integers(0, 1000))
def test_no_gaussian_noise_is_a_ramp_or_a_telegraph(exponent, reads, seed):
    trace = 10 + power_law_noise(exponent, reads, np.random.default_rng(seed))
    assert not is_ramp(trace) and find_switching(trace) is None


def test_single_cells_give_a_smooth_std_a_spread_and_a_range_without_the_stray():
    rng = np.random.default_rng(0)
    means = np.append(rng.uniform(10, 40, 80), 300)
    stds = 0.01 * means * np.exp(0.5 * rng.normal(size=81) - 0.25)
    card = devices.fit(
        {k: rng.normal(*cell, 150) for k, cell in enumerate(zip(means, stds, strict=True))}, **QUICK
    ).device
    assert card.conductance.maximum < 41e-6 and card.read_noise.spread == pytest.approx(0.5, abs=0.1)
    assert card.read_noise.std([15e-6, 35e-6]) == pytest.approx([0.15e-6, 0.35e-6], rel=0.25)
    assert (np.diff(card.read_noise.std.values) > 0).all()


@pytest.mark.parametrize("cycles", [1, 5])
def test_a_pulse_ramp_is_no_read_noise_and_gives_its_range_levels_and_write_noise(cycles):
    rising = np.linspace(20, 80, 200)
    ramp = np.resize(np.append(rising, rising[::-1]), 200 * cycles) + np.random.default_rng(0).normal(
        0, 0.25, (4, 200 * cycles)
    )
    with pytest.raises(ValueError, match=r"pulse ramp from (20|19.).*`kind=pulse-ramp`"):
        devices.fit(ramp, unit="uS")
    card = devices.fit(ramp, unit="uS", kind="pulse-ramp").device
    assert (card.conductance.minimum, card.conductance.maximum) == pytest.approx((20e-6, 80e-6), abs=0.6e-6)
    assert card.programming.std(50e-6) == pytest.approx(0.25e-6, rel=0.2)
    assert 0.8 < card.conductance.levels / (60 / (6 * 0.25)) < 1.1


def test_a_long_trace_with_times_may_drift():
    drifting = 20 * np.arange(100, 3100) ** -0.06 + np.random.default_rng(0).normal(0, 0.03, 3000)
    with pytest.raises(ValueError, match="drifts, pass `interval`"):
        devices.fit(drifting, **QUICK)
    fit = devices.fit(drifting, interval=1, window=50, **QUICK)
    assert fit.states[0].std == pytest.approx(0.03e-6, rel=0.1) and "taken as drift" in " ".join(fit.warnings)


def test_an_iv_sweep_gives_its_conductance_and_its_non_linearity():
    volts, rng = np.linspace(-0.4, 0.4, 161), np.random.default_rng(0)
    curved = 20 * 0.3 * np.sinh(volts / 0.3)
    fit = devices.fit(rng.normal(curved, 0.005), voltages=volts, unit="uA", kind="iv-sweep")
    assert fit.figures["iv_sweep"]["conductance"] == pytest.approx(20e-6, rel=0.003)
    assert 20 * volts * fit.device.nonlinearity.chord(volts) == pytest.approx(curved, abs=0.03)
    ohmic = devices.fit(rng.normal(20 * volts, 0.005), voltages=volts, unit="uA", kind="iv-sweep")
    assert ohmic.device.nonlinearity.coefficients == ()
    with pytest.raises(ValueError, match="switches gradually"):
        gradual = np.tile(volts, 2) * np.geomspace(5, 500, 2 * len(volts))
        devices.fit(gradual, voltages=np.tile(volts, 2), unit="uA", kind="iv-sweep")


def test_a_loop_that_switches_gives_both_branches():
    up = np.linspace(0, 1, 51)
    volts = np.concatenate([up, up[::-1], -up, -up[::-1]])
    is_set = (np.arange(204) > 35) & (np.arange(204) < 140)
    currents = np.where(is_set, 80, 4) * (volts + 0.3 * volts**3) + np.random.default_rng(0).normal(0, 0.01, 204)
    card = devices.fit(currents, voltages=volts, unit="uA", kind="iv-sweep").device
    assert (card.conductance.minimum, card.conductance.maximum) == pytest.approx((4e-6, 80e-6), rel=0.01)
    assert card.nonlinearity.coefficients == pytest.approx((0, 0.3), abs=0.01)


def test_one_cell_for_each_level_gives_a_power_law(run, tmp_path):
    ages, laws = np.geomspace(10, 1e5, 12), {3: 0.1, 9: 0.05, 20: 0.01}
    cells = {
        start: start * (ages / 10) ** -nu * np.random.default_rng(start).normal(1, 0.002, 12)
        for start, nu in laws.items()
    }
    pd.DataFrame({"Time (s)": ages} | {f"Level {k} (uS)": each for k, each in cells.items()}).to_csv(
        tmp_path / "a.csv", index=False
    )
    run("fit", tmp_path / "a.csv", "--kind", "relaxation")
    drift = devices.load(tmp_path / "out" / "device.json").drift
    assert drift.reference_age == 10 and drift.exponent(1e-6 * np.array([*laws])) == pytest.approx(
        [*laws.values()], abs=1e-3
    )
    with pytest.raises(ValueError, match="does not follow a power"):
        devices.fit(10 + np.linspace(-2, 2, len(ages)) ** 2, unit="uS", kind="relaxation", ages=ages)


def test_a_column_whose_ideal_output_is_constant_keeps_its_place():
    rng = np.random.default_rng(0)
    ideal = np.where([True, False, True], rng.normal(0, 10, (200, 3)), 7.0)
    fit = devices.fit(rng.normal(ideal * [0.9, 1, 1.1], 0.5), targets=ideal, kind="products")
    assert fit.hardware["output_gains"] == pytest.approx([0.9, 1, 1.1], abs=0.01) and "column 2" in fit.warnings[0]
    assert fit.hardware["output_noise"] == pytest.approx(0.5, rel=0.1)


def bake(ages, scale="C"):
    rng, rows = np.random.default_rng(0), []
    for degrees in (85, 125, 150):
        start, own = rng.normal(50, 1, 200), rng.normal(size=200)
        for age in (0, *ages):
            moved = start + 0.02 * (age * arrhenius(0.9, 85, degrees)) ** 0.3 * (own - 1)
            logged = (degrees + rng.normal(0, 0.2) if age else 25) + 273.15 * (scale == "K")
            rows += [(f"{degrees}-{cell}", age, value, logged) for cell, value in enumerate(moved)]
    return pd.DataFrame(rows, columns=["Cell", "Time (s)", "G (uS)", f"T ({scale})"])


@pytest.mark.parametrize("scale", "CK")
def test_bakes_give_their_activation_energy(run, tmp_path, scale):
    bake((100, 1000, 10_000), scale).to_csv(tmp_path / "bake.csv", index=False)
    summary = run("fit", tmp_path / "bake.csv", "--kind", "relaxation", "--family", "gaussian")
    law = summary["arrhenius"]
    assert abs(law["activation_energy"] - 0.9) < 2 * law["error"] < 0.15
    drift = devices.load(tmp_path / "out" / "device.json").drift
    assert (drift.temperature, drift.hottest) == pytest.approx((85, 150), abs=0.5)
    assert [each.values[0] for each in drift.std] == pytest.approx(0.02e-6 * np.array(drift.ages) ** 0.3, rel=0.15)


def test_one_age_a_temperature_says_what_it_assumes(run, tmp_path):
    bake((1000,)).to_csv(tmp_path / "bake.csv", index=False)
    summary = run("fit", tmp_path / "bake.csv", "--kind", "relaxation", "--family", "gaussian")
    assert {state["age"] for state in summary["states"]} == {1000}
    assert summary["arrhenius"]["exponent"] is None and "square root of the age" in " ".join(summary["warnings"])
