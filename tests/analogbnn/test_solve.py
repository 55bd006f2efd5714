import dataclasses
import itertools
import json
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn

import analogbnn
import devices
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.comparing.subject import Subject
from analogbnn.deployment.cost import prediction_cost
from analogbnn.deployment.mapper import Mapper
from analogbnn.nn.examples import Examples
from analogbnn.report.result_folder import report_of
from analogbnn.stats.checks import SURE_SHARE
from analogbnn.stats.divergences import MARGIN
from analogbnn.studies.solving import trials as trials_module
from analogbnn.studies.solving.cheapest import find_design
from analogbnn.studies.solving.chip_to_chip import degrees_of_freedom
from analogbnn.studies.solving.design_limits import design_limits
from analogbnn.studies.solving.front import Front
from analogbnn.studies.solving.goal import Goal
from analogbnn.studies.solving.limits import QUANTITIES, last_passing, too_slow_to_confirm, varied_by, with_amounts
from analogbnn.studies.solving.sheet import Sheet
from analogbnn.studies.solving.trials import Trials
from crossbar import Array, Hardware
from crossbar.nonidealities import Setup
from crossbar.programming.spec import specify

MTJ, STD = devices.load("mtj"), 0.05
SPEC = specify(MTJ, Hardware())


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


def about_the_device(solution):
    return report_of(solution).page.lead[0]


def trials_of(linear, **goal):
    subject = Subject.of_arguments(linear[0], linear[1], None, linear[2], None)
    return Trials(subject, Sampling(optimise=False), Goal(**goal), None)


@given(st.integers(1, 40), st.integers(-1, 40), st.integers(0, 40), st.floats(1.1, 20))
def test_bisection_finds_the_last_that_passes_however_wrong_its_guess(count, last, start, growth):
    asked = []
    found = last_passing(lambda k: asked.append(k) or growth ** (k - last - 0.5), count, 1.0, start, 2)
    assert found == min(last, count - 1) and len(asked) <= 4 + math.ceil(math.log2(count + 1))


def test_the_limits_of_a_linear_layer_are_those_of_its_closed_form(linear, solved):
    """A fixed error of std e in each weight gives a distance of e^2 / (sqrt(pi) std^2). Over chips that is a
    chi-square, of about as many degrees of freedom as there are weights."""
    sheet, largest = solved[0].requirements, analogbnn.posterior(linear[0])["weight"][0].abs().max().item()
    largest = max(largest, STD * SPEC.span / SPEC.noise_range.maximum)  # the means leave room for the noise cells
    allowed = STD * (SURE_SHARE * 0.005 * math.sqrt(math.pi)) ** 0.5 / largest
    worst = stats.chi2.ppf(0.99, 24 * 16) / (24 * 16)
    assert sheet.needs["programming error"] == pytest.approx(allowed / (2 * worst) ** 0.5, rel=0.2)  # of two devices
    assert sheet.needs["levels"] - 1 == pytest.approx(1 / (allowed * 12**0.5), rel=0.2)
    assert sheet.has["levels"] == 16 and sheet.factor["levels"] == sheet.needs["levels"] / 16
    assert sheet.enough["levels"] == (sheet.needs["levels"] <= 16) and sheet.enough["programming error"] is None


def test_limits_that_pass_alone_fail_together_and_the_joint_ones_do_not(linear, solved):
    def verdict(column):
        setup = with_amounts({name: solved[0].requirements[column][name] for name in QUANTITIES}, SPEC)
        found = analogbnn.study(*linear[:2], None, *setup, linear[2], optimise=False, seed=5, inputs=100)
        return found.summary["outputs"]["verdict"]

    assert (verdict("needs"), verdict("needs_together")) == ("different", "equivalent")


def test_a_chip_at_the_stuck_at_limit_passes_18_times_in_20_and_not_at_30_times_that(linear, solved):
    def passing(rate):
        device, hardware = with_amounts({"stuck-at rate": rate}, SPEC)
        wanted = analogbnn.posterior(linear[0])["weight"][0].detach()
        errors = (Array(wanted, STD, device, hardware, seed).mean - wanted for seed in range(100))
        return np.mean([each.square().mean() / (STD**2 * math.sqrt(math.pi)) <= 0.005 for each in errors])

    limit = solved[0].requirements.needs["stuck-at rate"]
    assert passing(limit) >= 0.9 > passing(30 * limit)


def test_the_front_is_as_cheap_as_an_exhaustive_grid(linear):
    hardware = Hardware(output_noise=0.03)
    front = Front(trials_of(linear).bench, MTJ, hardware, Goal(keep="tiles"))
    names, bits = ("dac_bits", "adc_bits", "slices", "input_scaling"), range(4, 10)
    grid = [
        front.design.outcomes(Setup(MTJ, hardware.replace(**dict(zip(names, each, strict=True)))))[0]
        for each in itertools.product(bits, bits, (None, 2), ("fixed", "per-read"))
    ]
    for allowed in (0.03, 0.01, 0.004):
        best = min(each.energy for each in grid if each.loss <= allowed)
        assert front.cheapest(allowed).total("energy") <= 1.15 * best


@pytest.mark.slow
def test_copies_and_reads_are_searched_and_each_point_of_the_front_is_that_chip(tmp_path):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 2)), torch.randn(600, 12)
    found = analogbnn.solve(model, x[:200], None, MTJ, Hardware(output_noise=0.5), x[200:], inputs=100)
    assert found.confirmation.verdict == "equivalent"
    assert any(each.row_copies * each.column_copies * each.reads > 2 for each in found.hardware.variants)
    front = found.front
    assert front.energy.is_monotonic_increasing and front.distance.is_monotonic_decreasing and len(front) > 4
    analogbnn.write_report(found, tmp_path)
    for number in (len(front) - 3, len(front)):
        row, hardware = front.iloc[number - 1], Hardware.from_file(tmp_path / "front" / f"{number}.toml")
        chip = analogbnn.deploy(model, MTJ, hardware, x[200:], optimise=True)
        assert prediction_cost(chip, x[:1], 1).energy == pytest.approx(row.energy, rel=0.25, abs=0)
        # The model errs high for coarse converters: it guards against rare inputs, and has copies round alike.
        assert 0.1 < analogbnn.compare(model, chip, x[:200], 8).outputs.distance / row.distance < 2
    (tmp_path / "front" / "2.toml").write_text("adc_bits = 9  # mine")
    with pytest.raises(ValueError, match="did not write it"):
        analogbnn.write_report(found, tmp_path)


def test_the_written_hardware_is_the_design_and_holds_on_another_seed(linear, solved):
    found, folder = solved
    analogbnn.write_report(found, folder)
    assert Hardware.from_file(folder / "hardware.toml") == found.hardware
    again = analogbnn.study(*linear[:2], None, MTJ, folder / "hardware.toml", linear[2], optimise=False, seed=9)
    assert again.summary["outputs"]["verdict"] == "equivalent"
    assert again.summary["cost"]["energy"] == pytest.approx(found.cost.energy, rel=1e-9, abs=0)
    page = (folder / "report.html").read_text()
    assert page.index("Specification sheet") < page.index("<ul>") and "Published chips that" in page


def test_the_designs_limits_allow_the_device_as_it_is_and_hold_together_but_not_far_beyond(linear, solved):
    found = solved[0]
    limits = found.requirements.for_design.dropna()
    assert limits["levels"] <= 16 and limits["output noise"] >= (found.hardware.output_noise or 0)
    assert "misses" not in about_the_device(found)

    def distance(programming_error):
        setup = Setup(MTJ, found.hardware)
        spec = specify(*setup)
        for name, amount in (dict(limits) | {"programming error": programming_error}).items():
            setup = varied_by(name, spec).with_amount(float(amount), setup, spec)
        chip = analogbnn.deploy(linear[0], *setup, linear[2], seed=5)
        return analogbnn.compare(linear[0], chip, linear[1], 400).outputs.distance

    assert distance(limits["programming error"]) < MARGIN < distance(30 * limits["programming error"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("card", "hardware"),
    [("pcm", Hardware()), ("enode", Hardware()), ("mtj", Hardware(mapping="offset")), ("mtj", Hardware(slices=3))],
    ids=["intrinsic", "uneven levels", "offset", "slices"],
)
def test_any_kind_of_cell_gets_a_designs_limits_that_it_meets(card, hardware):
    network, x = nn.Linear(8, 2), torch.randn(400, 8)
    options = {"calibration": x[200:], "optimise": False, "level": "decisions", "task": "classification"}
    network.bias.data = torch.tensor([5.0, 0.0])  # so that any circuit keeps the decisions
    found = analogbnn.solve(network, x[:200], device=card, hardware=hardware, keep=["slices", "tiles"], **options)
    rows = {row.quantity: row for row in found.specification}
    assert found.for_design and ("noise range" in found.for_design.limits) == (card == "mtj")
    assert rows["output noise"].limit >= 0.1 and rows["programming error"].enough is not False


def test_copies_need_no_quick_noise(solved):
    slow = [
        replace(row, has=1.0, enough=False, enough_together=False) if row.unit == "seconds" else row
        for row in solved[0].sheet
    ]
    by_read_noise = replace(solved[0], sheet=slow)
    by_copies = replace(by_read_noise, hardware=Hardware(copies=20))
    assert "misses: correlation time" in about_the_device(by_read_noise) and "misses" not in about_the_device(by_copies)


def test_a_printed_solution_has_its_energy_and_the_designs_limits(solved):
    text = repr(solved[0])
    limit = solved[0].requirements.for_design["programming error"]
    assert f"{solved[0].cost.energy:.3g} J" in text and f"{limit:.3g}" in text


def test_the_headline_says_when_slow_noise_makes_a_prediction_slow(solved, tmp_path):
    quick = solved[0]
    cost = dataclasses.replace(quick.cost, read_period=0.1, latency=2.0)
    slow = dataclasses.replace(
        quick, given=Hardware(read_interval=0.1), confirmation=replace(quick.confirmation, cost=cost)
    )
    quick_page, slow_page = (analogbnn.write_report(each, tmp_path).read_text() for each in (quick, slow))
    assert "far apart" not in quick_page and "far apart: a prediction takes 2" in slow_page


def test_a_rerun_simulates_nothing_again_even_where_a_job_was_cut_off(linear, solved, monkeypatch):
    found, folder = solved
    jobs = [path for path in (folder / "points").iterdir() if '"trials"' in path.read_text()]
    assert len(jobs) == 2
    for path in jobs:
        path.unlink()
    monkeypatch.setattr(trials_module, "_load", None)
    monkeypatch.setattr(trials_module, "run_study", None)
    again = analogbnn.solve(*linear[:2], calibration=linear[2], optimise=False, folder=folder)
    assert again.summary == found.summary


def test_a_design_that_the_tile_model_flatters_gives_way_to_a_better_one(linear, monkeypatch):
    monkeypatch.setattr(Trials, "allowed_loss", lambda *_: 0.05)
    hardware, keep = Hardware(levels=256, output_noise=None), ("slices", "tiles", "input_scaling")
    found = find_design(trials_of(linear, keep=keep), Setup(MTJ, hardware))
    assert found.confirmation.verdict == "equivalent" and found.confirmation.seed > 0


def test_drift_is_for_the_working_temperature_and_one_sample_waits_for_nothing(linear, tmp_path):
    drift = {"model": "relaxation", "ages": [60, 3600, 86400], "shift": [0, 0, 0], "std": [0.2e-6, 2e-6, 10e-6]}
    card = MTJ.replace(
        conductance={"minimum": 5e-6, "maximum": 100e-6},
        drift=drift | {"temperature": 150, "activation_energy": 1.1},
        correlation={"time": 0.2},
    )
    torch.manual_seed(0)
    found = analogbnn.solve(nn.Linear(24, 4), linear[1], None, card, Hardware(output_noise=0.01), optimise=False)
    sheet = found.requirements
    assert found.temperature == 25 and sheet.has["drift"] == pytest.approx(0.0045, rel=0.02)
    assert sheet.enough["correlation time"] and found.cost.samples == 1 and found.cost.latency < 1e-6
    assert "drift in a year at 25 °C" in analogbnn.write_report(found, tmp_path).read_text()


def test_the_search_and_the_confirmation_share_no_input(linear):
    trials = trials_of(linear)
    searched, confirmed = ({*data.inputs[:, 0].tolist()} for data in (trials.bench.examples, trials.subject.test))
    assert len(searched) == len(confirmed) == 150 and not searched & confirmed


def test_without_calibration_inputs_a_third_is_set_aside_for_that(linear):
    subject = Subject.of_arguments(linear[0], linear[1], None, None, None)
    trials = Trials(subject, Sampling(), Goal(), None)
    parts = trials.bench.examples, trials.subject.test, trials.bench.mapper.typical
    values = [{*data.inputs[:, 0].tolist()} for data in parts]
    assert [*map(len, values)] == [100] * 3 and len(set.union(*values)) == 300


@pytest.mark.in_full
def test_a_device_that_no_circuit_helps_is_a_result_that_names_the_cause(linear, solved, tmp_path):
    analogbnn.write_report(solved[0], tmp_path)
    hardware = Hardware(programming_error=0.05, output_noise=None)
    found = analogbnn.solve(*linear[:2], None, MTJ, hardware, linear[2], optimise=False, inputs=64, keep="copies")
    assert found.hardware is None and found.cost is None and next(iter(found.causes)) == "programming error"
    row = found.requirements.loc["programming error"]
    assert not row.enough and row.has == pytest.approx(0.05) and row.factor == pytest.approx(0.05 / row.needs)
    (change, *_), confirmation = found.change.changes, found.change.confirmation
    assert change.cause == "programming error" and row.needs / 3 < change.needs < 2 * row.needs
    assert confirmation.verdict != "different"
    page = analogbnn.write_report(found, tmp_path).read_text()
    assert "In the way: programming error" in page and "programming error from 5% to" in page
    assert not (tmp_path / "hardware.toml").exists() and Hardware.from_file(tmp_path / "nearest.toml") == found.nearest


def test_the_outputs_errors_have_as_many_degrees_of_freedom_as_the_inputs_reach():
    torch.manual_seed(0)
    for rank in (1, 8):
        x = torch.randn(400, rank) @ torch.linalg.qr(torch.randn(24, rank))[0].T
        network = analogbnn.to_bayesian(nn.Linear(24, 2), STD)
        assert rank < degrees_of_freedom(trials_of((network, x[:300], x[300:])).bench) < 4 * rank


def test_a_yield_is_confirmed_on_enough_chips(linear):
    confirmed = trials_of(linear, chip_yield=90).confirm(Setup(MTJ, Hardware.ideal(stuck_high=0.002)), 0)
    assert confirmed.chip_yield.chips == 20 and confirmed.verdict == "different"
    harmful = 0.78  # of the faults: the others are of devices whose targets are high already
    assert confirmed.chip_yield.low < 0.998 ** (2 * 24 * 16 * harmful) < confirmed.chip_yield.high


@pytest.mark.parametrize("card", ["mtj", "pcm", "rram-4k"])
@pytest.mark.parametrize("name", ["programming error", "drift"])
def test_a_quantity_is_what_its_array_shows(card, name):
    spec = specify(devices.load(card), Hardware())
    device, hardware = with_amounts({name: 0.004}, spec)
    weights = torch.linspace(-1, 1, 40_000).view(200, 200)
    array = Array(weights, 0.0, device, hardware.replace(mapping="offset", drift_compensation=False))
    assert (array.mean - weights).square().mean().sqrt().item() / 2 == pytest.approx(0.004, rel=0.06)


def test_a_small_layer_gets_more_bits_where_that_pays():
    with torch.random.fork_rng():
        torch.manual_seed(1)
        model, x = nn.Sequential(nn.Linear(32, 128), nn.Linear(128, 1)), torch.randn(400, 32)
    network = analogbnn.to_bayesian(model, {"0.weight": 0.02, "1.weight": 0.002})
    bench = trials_of((network, x[:256], x[256:])).bench
    found = Front(bench, devices.load("gaussian"), Hardware(output_noise=None), Goal()).cheapest(0.0035).hardware
    assert found.for_layer("1").adc_bits > found.for_layer("0").adc_bits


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


def test_the_sheet_solves_no_wires_for_a_chip_that_it_never_reads(monkeypatch):
    """A large network's would take hours."""
    monkeypatch.setattr("crossbar.nonidealities.ir_drop.solve_tile", None)
    x = torch.randn(200, 6, generator=torch.Generator().manual_seed(0))
    subject = Subject.of_arguments(nn.Linear(6, 3), x[:100], None, x[100:], None)
    sheet = Sheet(Trials(subject, Sampling(), Goal(), None), Setup(devices.load("mtj"), Hardware()))
    assert sheet.loss_at("wire resistance", 10.0) > sheet.loss_at("wire resistance", 1.0)


@pytest.mark.parametrize(("side", "left_out"), [(64, []), (512, ["wire resistance"])])
def test_one_large_tiles_wires_take_longer_than_those_of_many_small_ones(side, left_out):
    mapper = Mapper(nn.Linear(512, 512), None, Examples(torch.randn(20, 512)))
    design = mapper.unchecked_design(devices.load("mtj"), Hardware(rows=side, columns=side), Sampling(optimise=False))
    assert too_slow_to_confirm(design) == left_out


def test_a_costly_networks_confirmations_share_one_oversampled_reference_and_leave_more_room(linear, monkeypatch):
    assert trials_of(linear).room == 1
    monkeypatch.setattr("analogbnn.comparing.sampling_options._COSTLY", 300 * 10 * 24 * 16 // 3)
    monkeypatch.setattr("analogbnn.comparing.rounds._MOST_MULTIPLY_ADDS", 150 * 200 * 24 * 16)
    subject = Subject.of_arguments(linear[0], linear[1], None, linear[2], None)
    labels = Counter()
    trials = Trials(
        subject, Sampling(optimise=False, inputs=140), Goal(), None, lambda label, *_: labels.update([label])
    )
    assert trials.is_costly and trials.room == 2
    first = trials.confirm(Setup(MTJ, Hardware(dac_bits=2)), 0)
    drawn = labels["Sampling the software network further"]
    second = trials.confirm(Setup(MTJ, Hardware(adc_bits=2)), 0)
    assert first.verdict == second.verdict == "different"
    assert labels["Sampling the software network further"] == drawn > 0


@pytest.mark.parametrize("option", ["device", "model"])
def test_a_default_does_not_take_the_place_of_what_a_design_is_for(solved, refused, tmp_path, option):
    names = {"device": {"device": MTJ.replace(name="probe"), "name": "digits"}, "model": {"name": "mnist"}}[option]
    analogbnn.write_report(replace(solved[0], **names), tmp_path / "solved")
    file = tmp_path / "solved" / "hardware.toml"
    assert Hardware.from_file(file) == solved[0].hardware
    for command in ("deploy", "export"):
        assert f"give the --{option} that solve had" in refused(command, "--hardware", file)


def test_the_next_command_leaves_the_copies_to_the_design(solved):
    assert report_of(solved[0]).page.next_step.arguments["copies"] is None


def test_without_looser_limits_the_sheet_has_the_devices_own_figures(solved):
    rows = [replace(row, for_design=None, enough=False, enough_together=False) for row in solved[0].sheet[:-1]]
    found = replace(solved[0], for_design=None, sheet=rows)
    assert found.specification and all(row.enough and row.limit == row.has for row in found.specification)
    assert "misses" not in about_the_device(found)


@pytest.mark.slow
def test_errors_that_a_posterior_hides_one_at_a_time_get_limits_that_hold_together(linear):
    subject = Subject.of_arguments(linear[0], linear[1], None, linear[2], None)
    trials = Trials(subject, Sampling(), Goal(), None)
    chosen = Setup(MTJ, Hardware(copies=20, levels=64, row_copies=1, column_copies=1, reads=1))
    found = design_limits(trials, chosen, SURE_SHARE * MARGIN)
    assert found.confirmation.holds and found.confirmation.seed == 0  # at the first try
    assert found.limits["levels"] < 64


def test_an_embedding_is_read_again_before_it_takes_more_tiles():
    network = nn.Sequential(nn.Embedding(4000, 32), nn.Linear(32, 256), nn.ReLU(), nn.Linear(256, 256))
    x = torch.randint(4000, (400,), generator=torch.Generator().manual_seed(0))
    subject = Subject.of_arguments(network, x[:200], None, x[200:], None)
    point = Front(Trials(subject, Sampling(), Goal(), None).bench, MTJ, Hardware(), Goal()).cheapest(1e-3)
    table = point.hardware.for_layer("0")
    assert table.reads > 8 and table.reads > table.column_copies
    assert table.dac_bits == point.hardware.dac_bits  # it has no DAC, so it names none of its own


@pytest.mark.slow
def test_a_noise_that_grows_with_age_tightens_no_other_limit():
    generator = torch.Generator().manual_seed(0)
    network, x = nn.Linear(32, 8), torch.randn(400, 32, generator=generator)
    trials = Trials(Subject.of_arguments(network, x[:200], None, x[200:], None), Sampling(), Goal(), None)
    chosen = Setup(devices.load("pcm"), Hardware(row_copies=1, column_copies=8, reads=1))
    limits = design_limits(trials, chosen, 1.2 * trials.bench.design(*chosen).total("loss")).limits
    assert limits["levels"] < 100 and limits["drift"] > 2e-3
