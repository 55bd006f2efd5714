import dataclasses
import itertools
import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn

import analogbnn
import devices
from analogbnn.stats.checks import SURE_SHARE
from analogbnn.stats.output_terms import Scales
from analogbnn.studies.solving import trials as trials_module
from analogbnn.studies.solving.bisection import last_passing
from analogbnn.studies.solving.design import DesignSearch
from analogbnn.studies.solving.goal import Goal
from analogbnn.studies.solving.paired import halves, paired_terms
from analogbnn.studies.solving.quantities import QUANTITIES, ideal_setup
from analogbnn.studies.solving.trials import Trials
from analogbnn.studies.subject import Subject
from analogbnn.studies.testbench import Sampling
from crossbar import Array, Hardware
from crossbar.programming.spec import specify

MTJ, STD = devices.load("mtj"), 0.05


@pytest.fixture(scope="module")
def linear():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network, x = analogbnn.to_bayesian(nn.Linear(24, 16), STD), torch.randn(556, 24)
    return network, x[:300], x[300:]


@pytest.fixture(scope="module")
def solved(linear, tmp_path_factory):
    folder = tmp_path_factory.mktemp("solved")
    return analogbnn.solve(*linear[:2], calibration=linear[2], optimise=False, folder=folder), folder


def trials_of(linear, **goal):
    subject = Subject.of_arguments(linear[0], linear[1], None, linear[2], None)
    return Trials(subject, Sampling(optimise=False), Goal(**goal), None)


@given(st.integers(1, 40), st.integers(-1, 40), st.integers(0, 40), st.floats(1.1, 20))
def test_bisection_finds_the_last_that_passes_however_wrong_its_guess(count, last, start, growth):
    asked = []
    found = last_passing(lambda k: asked.append(k) or growth ** (k - last - 0.5), count, 1.0, start, 2)
    assert found == min(last, count - 1) and len(asked) <= 4 + math.ceil(math.log2(count + 1))


def test_paired_samples_give_the_closed_form_distance_with_little_noise():
    ideal, shift = {"outputs": np.random.default_rng(0).normal(size=(400, 32, 1))}, 0.1
    scales = Scales.of([tuple(each["outputs"] for each in halves(ideal))], 1e-5)
    found = paired_terms("outputs", None, scales, ideal, {"outputs": ideal["outputs"] + shift}, 1)["average"]
    exact = 2 * stats.foldnorm.mean(shift / 2**0.5, scale=2**0.5) - 4 / math.sqrt(math.pi)
    assert found.mean() == pytest.approx(exact, rel=0.15) and found.std() < 0.015  # unpaired, it is 0.05
    assert not paired_terms("outputs", None, scales, ideal, ideal, 1)["average"].any()


def test_the_limits_of_a_linear_layer_are_those_of_its_closed_form(linear, solved):
    """A fixed error of std e in each weight gives a distance of e^2 / (sqrt(pi) std^2)."""
    sheet, largest = solved[0].requirements, analogbnn.posterior(linear[0])["weight"][0].abs().max().item()
    allowed = STD * (SURE_SHARE * 0.005 * math.sqrt(math.pi)) ** 0.5 / largest
    assert sheet.needs["programming error"] == pytest.approx(allowed / 2**0.5, rel=0.2)  # of two devices
    assert sheet.needs["levels"] - 1 == pytest.approx(1 / (allowed * 12**0.5), rel=0.2)
    assert sheet.has["levels"] == 16 and sheet.factor["levels"] == sheet.needs["levels"] / 16
    assert sheet.enough["levels"] == (sheet.needs["levels"] <= 16) and sheet.enough["programming error"] is None


def test_limits_that_pass_alone_fail_together_and_the_joint_ones_do_not(linear, solved):
    def verdict(column):
        setup = ideal_setup(spec := specify(MTJ, Hardware()))
        for name, quantity in QUANTITIES.items():
            setup = quantity.put(spec, setup, solved[0].requirements[column][name])
        found = analogbnn.study(*linear[:2], None, *setup, optimise=False, seed=5, inputs=100)
        return found.summary["outputs"]["verdict"]

    assert (verdict("needs"), verdict("needs_together")) == ("different", "equivalent")


def test_the_design_is_as_cheap_as_an_exhaustive_grid_for_a_fifth_of_its_trials(linear):
    trials = trials_of(linear)
    search, grid = DesignSearch(trials, MTJ, Hardware()), DesignSearch(trials, MTJ, Hardware())
    found = search.cheapest(SURE_SHARE)
    names, bits = ("dac_bits", "adc_bits", "slices", "input_scaling"), range(4, 11)
    points = itertools.product(bits, bits, (None, 2), ("fixed", "per-read"))
    circuits = sorted(
        (Hardware(rows=32, columns=32, **dict(zip(names, each, strict=True))) for each in points), key=grid.price
    )
    best = next(each for each in circuits if grid.load(each) <= SURE_SHARE)
    assert search.price(found)[0] <= 1.1 * grid.price(best)[0] and len(search.tried) <= len(circuits) / 5


def test_the_written_hardware_is_the_design_and_holds_on_another_seed(linear, solved):
    found, folder = solved
    analogbnn.write_report(found, folder)
    assert Hardware.from_file(folder / "hardware.toml") == found.hardware
    again = analogbnn.study(*linear[:2], None, MTJ, folder / "hardware.toml", linear[2], optimise=False, seed=9)
    assert again.summary["outputs"]["verdict"] == "equivalent"
    assert again.summary["cost"]["energy"] == pytest.approx(found.cost.energy, rel=1e-9, abs=0)
    page = (folder / "report.html").read_text()
    assert page.index("Specification sheet") < page.index("<ul>") and "Published chips take" in page


def test_a_printed_solution_has_its_energy_and_all_its_columns(solved):
    text = repr(solved[0])
    assert f"{solved[0].cost.energy:.3g} J" in text and "needs_together" in text


def test_the_headline_says_when_slow_noise_makes_a_prediction_slow(solved, tmp_path):
    quick = solved[0]
    cost = dataclasses.replace(quick.cost, read_period=0.1, latency=2.0)
    slow = dataclasses.replace(quick, given=Hardware(read_interval=0.1), cost=cost)
    quick_page, slow_page = (analogbnn.write_report(each, tmp_path).read_text() for each in (quick, slow))
    assert "far apart" not in quick_page and "far apart: a prediction takes 2" in slow_page


def test_a_rerun_tries_nothing_again_even_where_a_job_was_cut_off(linear, solved, monkeypatch):
    found, folder = solved
    jobs = [path for path in (folder / "points").iterdir() if '"trials"' in path.read_text()]
    assert len(jobs) == 9
    for path in jobs:
        path.unlink()
    monkeypatch.setattr(trials_module, "draw_blocks", None)
    monkeypatch.setattr(trials_module, "run_study", None)
    again = analogbnn.solve(*linear[:2], calibration=linear[2], optimise=False, folder=folder)
    assert again.summary == found.summary


def test_a_design_whose_trial_was_too_kind_gives_way_to_one_with_more_bits(linear, monkeypatch):
    honest = Trials.__call__

    def too_kind(trials, device, hardware):
        trial = honest(trials, device, hardware)
        return trial._replace(load=0.0) if min(hardware.adc_bits or 0, hardware.dac_bits or 0) >= 5 else trial

    monkeypatch.setattr(Trials, "__call__", too_kind)
    hardware, keep = Hardware(levels=256), ("slices", "tiles", "input_scaling")
    found = analogbnn.solve(*linear[:2], None, MTJ, hardware, linear[2], optimise=False, keep=keep)
    assert found.confirmation["verdict"] == "equivalent" and found.hardware.adc_bits > 5


def test_the_search_and_the_confirmation_share_no_input(linear):
    trials = trials_of(linear)
    searched, confirmed = ({*data.inputs[:, 0].tolist()} for data in (trials.bench.examples, trials.subject.test))
    assert len(searched) == len(confirmed) == 150 and not searched & confirmed


@pytest.mark.in_full
def test_a_device_that_no_circuit_helps_is_a_result_that_names_the_cause(linear, solved, tmp_path):
    analogbnn.write_report(solved[0], tmp_path)
    hardware = Hardware(programming_error=0.05)
    found = analogbnn.solve(*linear[:2], None, MTJ, hardware, linear[2], optimise=False, inputs=64)
    assert found.hardware is None and found.cost is None and next(iter(found.causes)) == "programming error"
    row = found.requirements.loc["programming error"]
    assert not row.enough and row.has == pytest.approx(0.05) and row.factor == pytest.approx(0.05 / row.needs)
    assert "In the way: programming error." in analogbnn.write_report(found, tmp_path).read_text()
    assert not (tmp_path / "hardware.toml").exists()


def test_a_yield_asks_more_of_chips_that_differ(linear):
    hardware = Hardware.ideal(stuck_high=0.002)
    loads = [
        trials_of(linear, chip_yield=share)(MTJ, hardware.replace(programming_error=0.008, stuck_high=None)).load
        for share in (0.5, "99%")
    ]
    assert 1.05 * loads[0] < loads[1] < 3 * loads[0]
    confirmed = trials_of(linear, chip_yield=90).confirm(MTJ, hardware, 0)
    assert confirmed["yield"]["chips"] == 20 and confirmed["verdict"] == "different"
    assert confirmed["yield"]["low"] < 0.998 ** (2 * 24 * 16) < confirmed["yield"]["high"]


@pytest.mark.parametrize("card", ["mtj", "pcm", "rram-4k"])
@pytest.mark.parametrize("name", ["programming error", "drift"])
def test_a_quantity_is_what_its_array_shows(card, name):
    spec = specify(devices.load(card), Hardware())
    device, hardware = QUANTITIES[name].put(spec, ideal_setup(spec), 0.004)
    weights = torch.linspace(-1, 1, 40_000).view(200, 200)
    array = Array(weights, 0.0, device, hardware.replace(mapping="offset", drift_compensation=False))
    assert (array.mean - weights).square().mean().sqrt().item() / 2 == pytest.approx(0.004, rel=0.06)


def test_a_small_layer_gets_more_bits_where_that_pays():
    with torch.random.fork_rng():
        torch.manual_seed(1)
        model, x = nn.Sequential(nn.Linear(32, 128), nn.Linear(128, 1)), torch.randn(400, 32)
    network = analogbnn.to_bayesian(model, {"0.weight": 0.02, "1.weight": 0.002})
    search = DesignSearch(trials_of((network, x[:256], x[256:]), keep="slices"), devices.load("gaussian"), Hardware())
    found = search.cheapest(SURE_SHARE)
    uniform = [each for each, trial in search.tried.items() if not each.layers and trial.load <= SURE_SHARE]
    assert found.for_layer("1").adc_bits > found.for_layer("0").adc_bits
    assert search.price(found)[0] < 0.95 * min(map(search.price, uniform))[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--for", "accuracy"), "--for: Input should be"),
        (("--yield", "most"), "--yield is a share of chips"),
        (("--keep", "adc"), "unknown setting 'adc'"),
        (("--minimize", "power"), "--minimise: Input should be"),
        (("--ideal",), "no circuit to search"),
    ],
)
def test_bad_options_are_refused_before_any_work(refused, arguments, message):
    assert message in refused("solve", *arguments)


def test_a_level_needs_a_task(linear):
    with pytest.raises(ValueError, match="there is no task"):
        analogbnn.solve(*linear[:2], level="predictive")


@pytest.mark.slow
def test_the_command_on_two_processes_finds_a_chip_that_is_confirmed_and_that_deploy_takes(run, tmp_path):
    (tmp_path / "chip.toml").write_text("rows = 64\n[cost]\nadc = 'ramp'\nadc_energy = 5e-15\n")
    found = run("solve", "--workers", 2, "--hardware", tmp_path / "chip.toml", "--keep", "tiles", "--for", "Predictive")
    (tmp_path / "out").rename(tmp_path / "solved")
    deployed = run("deploy", "--hardware", tmp_path / "solved" / "hardware.toml")
    assert found["confirmation"]["verdict"] == "equivalent" and deployed["predictive"]["distance"] < 0.01
    assert deployed["cost"]["energy"] / found["cost"]["energy"] == pytest.approx(1, rel=0.01)
    assert json.dumps(deployed["hardware"]) == json.dumps(found["hardware"]) and found["hardware"]["rows"] == 64


def test_a_sweep_names_its_cheapest_point_and_prints_every_column(run, tmp_path, capsys):
    axes = "adc_bits = [3, 8, 10]\ndac_bits = [8]\ninput_scaling = ['fixed']\nprogramming_error = [0.0]\n"
    (tmp_path / "grid.toml").write_text(
        f"epochs = 2\nsamples = 100\n[hardware]\n{axes}levels = [256]\ncolumn_scaling = [true]"
    )
    assert run("sweep", tmp_path / "grid.toml", "--workers", 1)["cheapest"]["hardware.adc_bits"] == 8
    printed = capsys.readouterr().out
    assert (
        "cheapest equivalent point is adc_bits = 8" in printed
        and "programming_error  " in printed
        and "…" not in printed
    )
