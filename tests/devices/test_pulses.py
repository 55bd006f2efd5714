"""A card's pulse response: from ramps, from CrossSim's tables and from a paper's table, and on a chip."""

import json

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import analogbnn
import devices
from crossbar import Array, Hardware
from devices.cards.pulses import bend_of_label, label_of_bend, label_of_ramp


def ramps(seed, cells=12, pulses=60, write=0.12, read=0.08, spread=0.15, draw=None):
    """Soft bounds between 10 and 50 uS, with steps of up to 1.2 uS up and 1.6 down."""
    rng, found = np.random.default_rng(seed), {"up": [], "down": []}
    for gain in np.exp(spread * rng.standard_normal(cells) - spread**2 / 2):
        for way, start, rate, end in (("up", 10.0, 0.03, 50), ("down", 43.0, 0.04, 10)):
            values = [start]
            for noise in draw(rng, pulses) if draw else rng.standard_normal(pulses):
                values.append(values[-1] + gain * rate * (end - values[-1]) + write * noise)
            found[way].append(rng.normal(values, read))
    return found


def fit(readings, **options):
    return devices.fit(readings, unit="uS", kind="pulse-ramp", **options)


def test_each_part_of_generated_ramps_is_within_its_interval_about_as_often_as_it_should_be():
    truth, hits = {"write_noise": 0.12e-6, "read_noise": 0.08e-6, "spread": 0.15}, []
    for seed in range(12):
        found = fit(ramps(seed))
        for way in ("up", "down"):
            intervals = found.figures["pulse_ramp"][way]["intervals"]
            hits.append([intervals[name][0] <= value <= intervals[name][1] for name, value in truth.items()])
        steps = found.device.pulses.up.mean(25e-6), found.device.pulses.down.mean(25e-6)
        assert steps == pytest.approx((0.75e-6, -0.6e-6), rel=0.2)
    assert (np.mean(hits, axis=0) >= 0.8).all()
    assert found.figures["pulse_ramp"]["symmetry_point"] == pytest.approx((1.5 + 0.4) / 0.07 * 1e-6, rel=0.05)
    assert found.device.read_noise.std(25e-6) == pytest.approx(0.08e-6, rel=0.25)


def test_skewed_write_noise_gets_a_skewed_shape_and_gaussian_noise_does_not():
    skewed = fit(ramps(0, 30, read=0.02, draw=lambda rng, size: rng.exponential(size=size) - 1))
    assert skewed.device.pulses.up.shape.skew == pytest.approx(2, rel=0.3)
    assert fit(ramps(0, 30, read=0.02)).device.pulses.up.shape.family == "gaussian"


@pytest.mark.parametrize(("a", "label"), [(1.25165, 1), (0.49918, 2.4), (0.20030, 4.88), (0.09014, 7)])
def test_labels_are_neurosims(a, label):
    assert label_of_bend(1 / a) == pytest.approx(label, abs=0.01) and bend_of_label(-label) == pytest.approx(
        -1 / a, 0.01
    )
    curve = np.expm1(-np.linspace(0, 1, 50) / a) / np.expm1(-1 / a)
    assert [label_of_ramp(3 + curve), label_of_ramp(3 - curve)] == pytest.approx([label, -label], abs=0.02)


def test_a_papers_table_is_a_card_whose_ramps_give_its_figures_back(tmp_path):
    card = devices.load("ramp:97,12.5,2.4,-4.88,3.5%")
    low, high = ends = card.conductance.minimum, card.conductance.maximum
    up, down = card.pulses.up.ramp(low, 97, ends), card.pulses.down.ramp(high, 97, ends)
    assert [high / low, up[-1] / high, down[-1] / low] == pytest.approx([12.5, 1, 1]) and up[-2] < high
    found = devices.fit({"up": up, "down": down}, unit="S", kind="pulse-ramp").figures["pulse_ramp"]
    assert [found["label_up"], found["label_down"]] == pytest.approx([2.4, -4.88], abs=0.05)
    card.save(tmp_path / "card.json")
    assert devices.load(tmp_path / "card.json") == card and card.version == 4
    for text in ("ramp:97,12.5", "ramp:97,12.5,2.4,-4.88,3.5", "ramp:97,12.5,24,-4.88,0.03", "ramp:nan,2,1,1,0"):
        with pytest.raises(ValueError, match=r"STATES|label"):
            devices.load(text)


@pytest.mark.parametrize(("separator", "decimal", "encoding"), [(",", ".", "utf-8"), (";", ",", "utf-16")])
def test_a_crosssim_table_gives_its_mean_and_std(run, tmp_path, separator, decimal, encoding):
    conductances, probabilities = np.linspace(1e-4, 5e-4, 12), np.linspace(0.01, 0.99, 25)
    steps = 4e-6 * (1.2 - conductances / 5e-4) + 0.5e-6 * stats.norm.ppf(probabilities)[:, None]
    rows = [
        separator.join(f"{each:.6g}".replace(".", decimal) for each in row)
        for row in (conductances, probabilities, *steps)
    ]
    (tmp_path / "up.txt").write_text("\r\n".join(["a title", *rows[:2], "", *rows[2:]]), encoding)
    found = run("fit", tmp_path / "up.txt", "--kind", "pulse-ramp")
    up = devices.load(next(tmp_path.rglob("device.json"))).pulses.up
    assert [up.mean(3e-4), up.std(3e-4), found["pulse_ramp"]["maximum"]] == pytest.approx(
        [2.4e-6, 0.5e-6, 5e-4], rel=0.01
    )


def abrupt():
    rng, pulses = np.random.default_rng(0), np.arange(30)
    up, down = 30 - 7 * 0.7**pulses, np.append(30, 4 + 7 * 0.7**pulses)
    return fit({"set": rng.normal(up, 0.02, (4, 30)), "reset": rng.normal(down, 0.02, (4, 31))}).device


@pytest.mark.parametrize("optimise", [False, True])
def test_no_level_and_no_cell_lies_where_no_pulse_lands(optimise):
    card = abrupt()
    assert not [each for each in card.conductance.positions if 11.2e-6 < each < 22.8e-6]
    assert card.pulses.up.jump == pytest.approx(19e-6, rel=0.02) and card.pulses.up.mean(4e-6) > 18e-6
    chip = analogbnn.deploy(
        nn.Linear(30, 20), card, Hardware(programming_error="off"), torch.randn(99, 30), optimise=optimise
    )
    held = np.unique(chip.map.arrays[0].silicon.devices().conductance)
    assert len(held) > 4 and np.abs(held[:, None] - card.conductance.positions).min(1).max() < 1e-10


def test_the_mapping_takes_the_nearest_uneven_level():
    card = abrupt()
    shares = (np.array(card.conductance.positions) - card.conductance.minimum) / np.ptp(card.conductance.positions)
    weights = torch.linspace(-1, 1, 201)[None]
    held = Array(weights, 0.0, card, Hardware.ideal(device_limits=True, programming_error="off")).mean
    least = np.abs(weights.abs().numpy().T - shares).min(1)
    assert (held - weights).abs().flatten().tolist() == pytest.approx(least, abs=1e-5)


@pytest.mark.parametrize("second", [np.linspace(1, 100, 40), np.linspace(100, 1, 40)])
def test_ramps_that_disagree_give_the_range_that_both_cover(second):
    rng = np.random.default_rng(0)
    found = fit({"first": rng.normal(np.linspace(1, 5, 40), 0.01), "second": rng.normal(second, 0.01)})
    assert found.device.conductance.maximum == pytest.approx(5e-6, rel=0.02) and "disagree" in found.warnings[0]


def test_a_ramps_card_is_deployed_and_its_read_noise_is_named_and_never_borrowed(tmp_path):
    readings = np.random.default_rng(0).normal(np.linspace(0.003, 0.03, 40), 5e-5)
    with pytest.raises(ValueError, match="32 times this ramp's maximum"):
        fit(readings, card=devices.load("rram"))
    torch.manual_seed(0)
    card, layer, x = fit(readings).device, nn.Linear(16, 4), torch.randn(600, 16)
    result = analogbnn.study(layer, x[400:], None, [card, "pcm", "mtj"], calibration=x[:400], samples=4)
    assert result[card.name].summary["not_measured"] == ["read noise"]
    page = analogbnn.write_report(result, tmp_path).read_text()
    assert "Equivalent only if its read noise is small" in page and f"{card.name} is not ranked" in page
    bayesian = analogbnn.study(analogbnn.to_bayesian(layer, 0.1), x[400:], None, card, calibration=x[:400], samples=16)
    assert bayesian.summary["outputs"]["verdict"] == "different"


def test_a_cell_whose_conductance_rises_with_age_is_fitted_and_simulated():
    ages = np.geomspace(10, 1e5, 9)
    readings = {"high": 20 * (ages / 10) ** -0.07, "low": 2.5 * (ages / 10) ** 0.04}
    card = devices.fit(readings, unit="uS", ages=ages, kind="relaxation").device
    array = Array(torch.ones(1, 1), 0.0, card, Hardware.ideal(age=1e5, drift_compensation=False))
    assert array.silicon.devices().conductance.ravel() * 1e6 == pytest.approx(
        [each[-1] for each in readings.values()], 1e-3
    )


def test_slow_one_sided_bursts_get_a_skewed_shape():
    rng = np.random.default_rng(0)
    bursts = np.repeat(rng.random(120) < 0.1, 25) * 3.0
    assert devices.fit(40 + bursts + rng.normal(0, 0.3, 3000), unit="uS", detrend="none").shape.skew > 1


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (
            "1.2,\n" + "".join(f"{2e4 + 70 * (k * 7 % 11)},{2e3 + k * 5 % 13}\n" for k in range(40)),
            ["--value", "all"],
            "labels",
        ),
        ("V,Probability\n" + "".join(f"{0.5 + k / 50},{k / 20}\n" for k in range(20)), [], "switching probability"),
    ],
)
def test_what_are_no_readings_is_refused(tmp_path, capsys, text, options, cause):
    from analogbnn.cli.app import main

    (tmp_path / "file.csv").write_text(text)
    with pytest.raises(SystemExit, match=r"^[12]$"):
        main(["fit", str(tmp_path / "file.csv"), "--unit", "ohm", *options, "--out", str(tmp_path / "fit")])
    assert cause in capsys.readouterr().err


def test_large_products_need_their_unit():
    ideal = np.random.default_rng(0).normal(0, 200, (300, 4))
    measured = ideal + np.random.default_rng(1).normal(0, 15, ideal.shape)
    with pytest.raises(ValueError, match="`cell_output`"):
        devices.fit(measured, targets=ideal, kind="products")
    found = devices.fit(measured, targets=ideal, kind="products", cell_output=100)
    assert found.hardware["output_noise"] == pytest.approx(0.15, rel=0.1)


def test_card_version_4_opens(samples):
    card = devices.load(samples / "device-v4.json")
    ends = card.conductance.minimum, card.conductance.maximum
    assert card.pulses.up.ramp(ends[0], 8, ends).tolist() == pytest.approx(card.conductance.positions, abs=1e-12)


def test_an_older_card_that_says_in_its_note_that_a_ramp_gave_its_error_gives_way_to_cycles(tmp_path):
    errors = {"std": 1e-6, "origin": "measured", "note": "The scatter about a pulse ramp."}
    card = {"format": "analogbnn-device", "version": 2, "name": "old", "programming": errors}
    (tmp_path / "card.json").write_text(json.dumps(card | {"conductance": {"minimum": 0, "maximum": 2e-5}}))
    cycles = np.random.default_rng(0).normal(np.tile(np.r_[1:20, 20:1:-1], 10), 0.05)
    assert fit(cycles, card=devices.load(tmp_path / "card.json")).device.programming.std(1e-5) < 1e-7
