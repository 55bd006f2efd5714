"""Ramps, cycles and windows, and cards that keep what was measured."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import devices
from crossbar import Array, Hardware
from devices.fitting.structure import is_one_smooth_rise, period_of
from devices.reading.measurement_files import read_measurements
from devices.reading.table import Layout

QUICK = {"unit": "uS", "family": "gaussian"}
UP = 2 + 18 * np.expm1(-np.arange(16) / 5) / np.expm1(-3)


def ramp(readings, **options):
    return devices.fit(readings, unit="uS", kind="pulse-ramp", **options)


def noisy(values, std, seed=0):
    return np.random.default_rng(seed).normal(values, std)


@given(st.sampled_from([1, 2, 5, 20]), st.sampled_from(["down", "mirrored", "jump"]), st.integers(0, 100))
def test_more_cycles_give_the_same_card(cycles, way_back, seed):
    cycle = np.append(UP, {"down": 22 - UP, "mirrored": UP[::-1], "jump": []}[way_back])
    card = ramp(noisy(np.tile(cycle, cycles), 0.03, seed)).device
    assert (card.conductance.minimum, card.conductance.maximum) == pytest.approx((2e-6, 20e-6), abs=0.12e-6)
    assert 12 <= card.conductance.levels <= 17 and max(card.programming.std.values) < 0.07e-6


@pytest.mark.parametrize("lengths", [[12] * 40, [10, 14, 12, 17] * 10])
def test_the_scatter_between_cycles_is_the_programming_error(lengths):
    gains = noisy(np.ones(40), 0.05)
    cycles = [
        np.append(10 + gain * np.arange(1, size + 1), 10 + np.arange(8, -1, -1))
        for gain, size in zip(gains, lengths, strict=True)
    ]
    fit = ramp(noisy(np.concatenate(cycles), 0.01))
    assert fit.device.programming.std(19e-6) == pytest.approx(9 * gains.std() * 1e-6, rel=0.4)
    assert fit.device.conductance.levels <= 18 and fit.figures["pulse_ramp"]["cycles"] == 40


def test_a_file_for_each_direction_is_one_cell():
    found = ramp({"up": noisy(np.linspace(1, 8, 40), 0.01), "down": noisy(1 + 4 * 0.85 ** np.arange(40), 0.01)})
    figures = found.figures["pulse_ramp"]
    assert [figures[name] for name in ("cells", "minimum", "maximum")] == pytest.approx([1, 1e-6, 8e-6], rel=0.03)


@pytest.mark.parametrize("kind", ["read-noise", "programming"])
def test_a_noisy_ramp_is_named(kind):
    with pytest.raises(ValueError, match=r"pulse ramp from 2.*`kind=pulse-ramp`"):
        devices.fit(noisy(2.4 - 0.35 * np.exp(-np.arange(60) / 9), 0.02), kind=kind, **QUICK)


def test_few_random_walks_and_no_white_noise_pass_for_a_ramp_or_a_cycle():
    steps = np.random.default_rng(0).normal(size=(200, 60))
    assert np.mean([is_one_smooth_rise(10 + each.cumsum()) for each in steps]) < 0.02
    assert not any(is_one_smooth_rise(3 + each) or period_of(3 + each) for each in steps)


@pytest.mark.parametrize("levels", [(12, 180), (30, 90, 60)])
def test_states_in_turn_are_fitted_apart_and_are_no_read_noise(levels):
    readings = noisy(np.tile(levels, (3, 60)), 0.05 * np.tile(levels, 60))
    readings[1] = np.roll(readings[1], 1)
    states = devices.fit(readings, kind="programming", **QUICK).states
    assert [1e6 * each.as_read.mean for each in states] == pytest.approx(sorted(levels), rel=0.02)
    assert [each.std / each.as_read.mean for each in states] == pytest.approx([0.05] * len(levels), rel=0.2)
    with pytest.raises(ValueError, match=r"no read noise.*`kind=programming`"):
        devices.fit(readings, **QUICK)


def test_set_and_reset_that_lose_step_are_refused():
    with pytest.raises(ValueError, match="loses step"):
        devices.fit(np.delete(noisy(np.tile([12, 180], 60), 2), 55), kind="programming", **QUICK)


@pytest.fixture(scope="module")
def programmed():
    targets = np.tile([20.0, 80, 140, 200], 400)
    values = np.where(np.random.default_rng(1).random(1600) < 0.04, noisy(np.full(1600, 230), 2, 2), noisy(targets, 1))
    return devices.fit(values, targets=targets, kind="programming", **QUICK).device


def read_noise(means, card, share=0.01):
    return devices.fit({mean: noisy(np.full((2, 200), mean), share * mean) for mean in means}, card=card, **QUICK)


def test_failed_cells_land_where_they_were_seen_to(programmed, tmp_path, samples):
    read_noise((20, 200), programmed).device.save(tmp_path / "card.json")
    for card in map(devices.load, (tmp_path / "card.json", samples / "device-v3.json")):
        array = Array(torch.randn(100, 100), 0.0, card, Hardware())
        conductances = 1e6 * array.silicon.devices().conductance
        failed = conductances[conductances > 215]
        assert (failed.size / conductances.size, failed.mean()) == pytest.approx((0.04, 230), rel=0.2)
        assert failed.max() < 240 and card.version == 3


def test_a_ramp_keeps_a_measured_programming_error(programmed):
    fit = ramp(noisy(np.linspace(20, 200, 60), 0.2), card=programmed)
    assert fit.device.programming == programmed.programming and fit.figures["changes"]["programming"] == "kept"
    assert fit.device.conductance.levels == 60 and "levels none → 60" in fit.figures["changes"]["conductance"]


def test_a_few_states_keep_the_range_the_levels_and_the_noise_elsewhere():
    card = read_noise((20, 60, 200), ramp(noisy(np.linspace(20, 200, 60), 0.2)).device).device
    after = read_noise((90, 120), card, share=0.02).device
    assert after.conductance == card.conductance and after.programming == card.programming
    assert after.read_noise.std([20e-6, 90e-6, 200e-6]) == pytest.approx([0.2e-6, 1.8e-6, 2e-6], rel=0.12)


@pytest.mark.parametrize("targets", [("--targets", "3,4"), ("--targets", "high", "--targets", "low")])
def test_writes_outside_their_windows_have_failed(run, tmp_path, targets):
    rng = np.random.default_rng(0)
    low, high = np.tile([[4900, 9500, 60_000], [5100, 10_500, 1e10]], 200)
    ohms = np.where(failed := rng.random(600) < 0.05, 4300, rng.uniform(low, np.minimum(high, 200_000)))
    pd.DataFrame({"addr": range(600), "R (ohm)": ohms, "low": low, "high": high}).to_csv(
        tmp_path / "a.csv", index=False
    )
    run("fit", tmp_path / "a.csv", "--kind", "programming", "--value", 2, "--family", "gaussian", *targets)
    card = devices.load(tmp_path / "out" / "device.json")
    assert (card.programming.failures.rate, card.programming.failures.mean) == pytest.approx((failed.mean(), 1 / 4300))
    assert (card.conductance.minimum, card.conductance.maximum) == pytest.approx((5e-6, 204e-6), rel=0.03)
    assert np.abs(card.programming.bias.values).max() < 1e-6


def test_a_verdict_says_how_many_levels_it_needs_and_what_was_measured(run, tmp_path):
    read_noise((50, 110), None).device.save(tmp_path / "card.json")
    (tmp_path / "chip.toml").write_text("output_noise = 0.01")
    quick = (
        "--device",
        tmp_path / "card.json",
        "--posterior",
        "none",
        "--hardware",
        tmp_path / "chip.toml",
        "--epochs",
        3,
        "--samples",
        2,
        "--no-optimise",
    )
    needed = run("deploy", *quick)["levels_needed"]
    page = (tmp_path / "out" / "report.html").read_text()
    assert f"needs {needed} levels" in page and "Measured: read noise, conductance range." in page
    assert "Equivalent: the" not in page
    devices.fit(noisy(np.full(400, 50), 0.5), card=devices.load(tmp_path / "card.json"), levels=2, **QUICK).device.save(
        tmp_path / "card.json"
    )
    summary = run("deploy", *quick)
    assert (summary["outputs"]["verdict"], summary["levels_needed"], needed > 2) == ("different", None, True)


@pytest.mark.parametrize(
    ("header", "first", "interval"),
    [
        ("Timestamp,G (uS)", lambda k: f"{(23 + (k + 50) // 60) % 24}:{(k + 50) % 60:02}:00", 60),
        ('Time (s),"Resistance, kOhm - Plot 0"', lambda k: k / 2, 0.5),
        ("res min,G (uS)", lambda k: 20_000, None),
    ],
)
def test_midnight_a_plots_name_and_a_limit_are_read_as_what_they_are(tmp_path, header, first, interval):
    value = 20 if "kOhm" in header else 50
    (tmp_path / "a.csv").write_text("\n".join([header, *(f"{first(k)},{value + k % 3 / 100}" for k in range(30))]))
    found = read_measurements([tmp_path / "a.csv"], Layout(value=("2",)))
    ((trace,), is_a_time) = found.traces, "time from" in found.taken[0]
    assert (trace.interval, is_a_time, trace.values[0]) == (interval, bool(interval), pytest.approx(50e-6))
