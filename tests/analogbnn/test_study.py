import dataclasses
import json
import pickle
import re
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import analogbnn
import devices
from analogbnn.cli import chip_run
from analogbnn.comparing import samples
from analogbnn.report.study.advice import next_step
from analogbnn.report.study.first_screen import headline, tone
from analogbnn.tasks import monte_carlo
from crossbar import Array, Hardware
from crossbar.engines import ENGINES, ExactEngine

QUICK = {"samples": 10, "inputs": 20}
FLAGS = ("--epochs", 2, "--samples", 5, "--inputs", 5)
X = torch.randn(200, 6, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)


@pytest.fixture(scope="module")
def bnn():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 3))
    return analogbnn.train(analogbnn.to_bayesian(model), X, Y, epochs=30, batch_size=30, learning_rate=0.03)


@pytest.fixture(scope="module")
def expected(bnn):
    return analogbnn.study(bnn, X, Y, **QUICK)


@pytest.fixture(scope="module")
def result(bnn):
    return analogbnn.study(bnn, X, Y, hardware=Hardware(adc_bits=3), budget=True, chips=2, shifted=4 * X, **QUICK)


def test_a_study_has_frames_that_agree_with_its_summary_and_its_report(result, bnn, tmp_path):
    with analogbnn.mean_weights(bnn):
        accuracy = (bnn(X).argmax(1) == Y).float().mean().item()
    assert result.scores.loc["software", "accuracy"] == pytest.approx(accuracy, abs=0.03) and accuracy > 0.9
    assert result.distances.loc[("realistic chip", "outputs"), "distance"] == result.summary["outputs"]["distance"]
    assert result.layers["inputs"].to_dict() == {"0": 6, "2": 12}
    assert result.summary["budget"]["effects"][0]["effect"] == "ADC" and len(result.summary["chips"]["distances"]) == 2
    page = analogbnn.write_report(result, tmp_path).read_text()
    assert json.loads((tmp_path / "summary.json").read_text()) == result.summary
    assert all(text in page for text in ("Error budget", "Chip-to-chip", "Out of distribution", "of the test inputs"))
    assert "--" not in page.partition("</style>")[2]


def test_a_result_is_frozen_and_shows_itself(result):
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.software = None
    result.summary["software"].clear()
    assert result.summary["software"] and pickle.loads(pickle.dumps(result)).summary == result.summary
    assert "<table" in result._repr_html_() and "realistic chip" in repr(result) and len(repr(result)) < 2000


@pytest.mark.slow
def test_the_call_gives_what_the_command_gives(run):
    summary = run("deploy", *FLAGS)
    given = {"compute": "cpu", "hardware": None, "ideal": False, "device": ["mtj"], "data": None, "model": "digits"}
    given |= {"seed": 0, "training_seed": None, "epochs": 2, "kl_weight": None}
    given |= dict.fromkeys(("posterior", "calibration", "age", "temperature"))
    ((bench, _),) = chip_run.ChipRun(given | {"train_for_device": False, "train_noise": "gaussian"}, {}).benches(print)
    test = bench.subject.test
    found = analogbnn.study(
        bench.network,
        test.inputs,
        test.targets,
        calibration=bench.subject.with_calibration().calibration.inputs,
        task=bench.task,
        samples=5,
        inputs=5,
    )
    assert all(found.summary[key] == summary[key] for key in ("software", "analog", "outputs", "predictive", "cost"))


@pytest.mark.slow
def test_devices_are_compared_in_one_report(bnn, run, tmp_path):
    both = analogbnn.study(bnn, X, Y, ["mtj", devices.load("pcm"), "mtj"], samples=30, inputs=50)
    alone = analogbnn.study(bnn, X, Y, "pcm", samples=30, inputs=50)
    pd.testing.assert_frame_equal(both.distances.loc["pcm"], alone.distances)
    assert [*both.summary["devices"]] == ["mtj (1)", "pcm", "mtj (3)"]
    assert "pcm: Main cause: " in analogbnn.write_report(both, tmp_path / "both").read_text()
    summary = run("deploy", "--device", "mtj", "--device", "laplace", "--no-optimise", *FLAGS)
    assert [each["device"]["name"] for each in summary["devices"].values()] == ["mtj", "laplace"]
    assert "The devices side by side" in (tmp_path / "out" / "report.html").read_text()
    with h5py.File(tmp_path / "out" / "samples.h5") as file:
        assert not np.array_equal(file["devices/0/analog/outputs"], file["devices/1/analog/outputs"])


def test_compared_devices_name_correlated_reads_as_the_cause(bnn, tmp_path):
    slow = Hardware.ideal(read_interval=1, correlation_time=1000)
    both = analogbnn.study(bnn, X, Y, ["mtj", "laplace"], hardware=slow, **QUICK)
    assert "laplace: Main cause: the noise hardly changes" in analogbnn.write_report(both, tmp_path).read_text()


@pytest.mark.parametrize("task", [None, analogbnn.Classification()])
def test_without_targets_there_are_distances_and_no_scores(bnn, task, tmp_path):
    found = analogbnn.study(bnn, X, task=task, recalibrate=True, **QUICK)
    assert found.scores.empty and (found.summary["predictive"] is None) == (task is None)
    assert "Distances" in analogbnn.write_report(found, tmp_path).read_text()


def test_a_regression_that_gives_only_means_takes_arrays(tmp_path):
    layer = nn.Linear(6, 1)
    y = layer(X).detach()[:, 0].numpy() + np.random.default_rng(0).normal(0, 0.5, len(X))
    found = analogbnn.study(layer, pd.DataFrame(X.double().numpy()), pd.Series(y), **QUICK)
    assert found.scores.loc["software", "aleatoric_std"] == pytest.approx(0.5, rel=0.1)
    assert "RMS error on x" in analogbnn.write_report(found, tmp_path).read_text()


class Keywords(nn.Module):
    def __init__(self, inner, wrap=lambda logits: {"loss": torch.zeros(()), "logits": logits}):
        super().__init__()
        self.inner, self.wrap = inner, wrap

    def forward(self, left, right, scale=1.0):
        return self.wrap(self.inner(scale * torch.cat([left, right], dim=1)))


class Mappings(TensorDataset):
    def __getitem__(self, index):
        return dict(zip(("left", "right", "labels"), super().__getitem__(index), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((X[:, :2], X[:, 2:]), Y),
        ({"right": X[:, 2:], "left": X[:, :2], "scale": 1.0}, Y),
        (DataLoader(TensorDataset(X[:, :2], X[:, 2:], Y), 64), None),
        (DataLoader(TensorDataset(X[:, :2], X[:, 2:]), 64), Y),
        (DataLoader(Mappings(X[:, :2], X[:, 2:], Y), 64), None),
    ],
)
def test_every_form_of_input_gives_the_tensors_result(bnn, expected, x, y):
    found = analogbnn.study(Keywords(bnn), x, y, **QUICK)
    pd.testing.assert_frame_equal(found.distances.iloc[:, :3], expected.distances.iloc[:, :3])
    pd.testing.assert_frame_equal(found.scores, expected.scores, atol=0.04)
    chip = analogbnn.deploy(Keywords(bnn, lambda logits: (logits, 0.0)), devices.load("mtj"), calibration=x)
    assert analogbnn.compare(Keywords(bnn), chip, x, 4).outputs.distance < 1
    assert [*analogbnn.diagnose(chip, x)] == ["0", "2"]


@pytest.mark.parametrize("generator", [None, torch.Generator()])
def test_a_loader_that_shuffles_keeps_the_scores_paired(bnn, generator):
    loader, state = DataLoader(TensorDataset(X, Y), 32, shuffle=True, generator=generator), torch.get_rng_state()
    found = analogbnn.study(bnn, loader, ideal=True, **QUICK)
    nll = [side.statistics["nll"] for side in found.sides.values()]
    assert np.corrcoef(nll)[0, 1] > 0.9 and torch.equal(state, torch.get_rng_state())


@pytest.mark.slow
def test_batches_may_differ_in_length(tmp_path):
    bnn = analogbnn.to_bayesian(nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 2)), std=0.3)
    loader = DataLoader([torch.randint(9, (10, length)) for length in (3, 5, 4)], batch_size=None)
    found = analogbnn.study(bnn, loader, device="gaussian", ideal=True)
    assert found.summary["sampling"]["inputs"] == 30 and found.summary["outputs"]["verdict"] == "equivalent"
    analogbnn.write_report(found, tmp_path)


@pytest.mark.slow
def test_blocks_that_are_drawn_again_are_those_that_were_kept(bnn, monkeypatch):
    monkeypatch.setattr(monte_carlo, "VALUES_A_BLOCK", 100)
    kept = analogbnn.study(bnn, X[:20], Y[:20], calibration=X[20:], **QUICK)
    monkeypatch.setattr(samples, "KEPT_VALUES", 200)
    again = analogbnn.study(bnn, X[:20], Y[:20], calibration=X[20:], **QUICK)
    pd.testing.assert_frame_equal(kept.distances, again.distances)
    assert (len(kept.targets), len(again.targets), len(again.analog.draws["outputs"])) == (20, 6, 6)


@pytest.mark.slow
def test_a_thousand_inputs_and_outputs_fit_in_2_gb(tmp_path):
    code = """
import re, torch, analogbnn
x, bnn = torch.randn(1000, 8), analogbnn.to_bayesian(torch.nn.Linear(8, 1000))
found = analogbnn.study(bnn, x, torch.randint(1000, (1000,)), "gaussian", inputs=1000, samples=100, ideal=True)
analogbnn.write_report(found, ".")
# Not getrusage, whose peak starts at that of the process that started this one.
print(found.summary["outputs"]["verdict"], re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])
"""
    verdict, kibibytes = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert verdict == "equivalent" and int(kibibytes) < 2e9 / 1024


def test_a_sweep_is_a_study_at_each_point_and_resumes(bnn, tmp_path):
    arguments = {"hardware": {"adc_bits": [2, 12]}, "find": {"smallest": "adc_bits"}, "folder": tmp_path, **QUICK}
    found, steps = analogbnn.sweep(bnn, X, Y, "laplace", **arguments), []
    single = analogbnn.study(bnn, X, Y, "laplace", Hardware(adc_bits=2), **QUICK).summary
    assert found.points.loc[0, ["distance", "nll"]].tolist() == pytest.approx(
        [single["outputs"]["distance"], single["analog"]["nll"]]
    )
    assert (
        analogbnn.sweep(bnn, X, Y, "laplace", **arguments, progress=lambda *step: steps.append(step)).rows == found.rows
    )
    assert len(steps) == 1 and "smallest adc_bits" in analogbnn.write_report(found, tmp_path).read_text()
    assert analogbnn.sweep(bnn, 2 * X, Y, "laplace", **arguments).rows != found.rows


def test_hardware_aware_training_is_a_call(bnn):
    hardware, before = (
        Hardware(levels=3, output_noise=None, dac_bits=12, adc_bits=12),
        [each.clone() for each in bnn.parameters()],
    )
    loader = DataLoader(TensorDataset(X, Y), 50, shuffle=True)
    tuned = analogbnn.train_for_device(bnn, loader, device="mtj", hardware=hardware, epochs=2)
    summary = analogbnn.study(tuned, X, Y, hardware=hardware, unconstrained=bnn, optimise=False, samples=100).summary
    assert summary["outputs"]["high"] < summary["remedy"]["before"]["outputs"]["low"] / 3
    torch.testing.assert_close([*bnn.parameters()], before)


def test_a_fit_has_a_report(tmp_path):
    analogbnn.write_report(devices.fit(np.random.default_rng(0).normal(10, 0.1, 300), unit="uS"), tmp_path)
    assert devices.load(tmp_path / "device.json").shape.family == "gaussian"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": Y[:5]}, "200 inputs, and there are 5 targets"),
        ({"y": Y + 1}, "one class from 0 to 2"),
        ({"x": (X, X[:3])}, "first axis"),
        ({"x": "data.csv"}, "x must hold at least one input"),
        ({"x": DataLoader(X, shuffle=True)}, "shuffles"),
        ({"ideal": True, "budget": True}, "`ideal` leaves no hardware for `budget`"),
        ({"samples": 10**9}, "fewer `samples` or `inputs`"),
        ({"device": []}, "empty"),
        ({"task": analogbnn.Regression()}, "a mean and a noise level"),
    ],
)
def test_a_wrong_argument_is_named_as_an_argument(bnn, arguments, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        analogbnn.study(**{"network": bnn, "x": X, "y": Y} | arguments)
    assert "--" not in str(refusal.value)


def test_a_last_value_that_could_be_an_argument_is_asked_about(bnn):
    with pytest.raises(ValueError, match="could be the targets or the network's argument 'scale'"):
        analogbnn.study(Keywords(bnn), DataLoader(TensorDataset(X[:, :2], X[:, 2:], X), 64))


@pytest.mark.parametrize("debug", [False, True])
def test_a_fault_of_the_product_is_not_the_users_mistake(monkeypatch, capsys, tmp_path, debug):
    from analogbnn.cli.app import main

    monkeypatch.setattr(Array, "of", np.dot)  # as a bug would, it raises from within a library
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["deploy", *map(str, FLAGS), "--out", str(tmp_path), *(["--debug"] if debug else [])])
    message = capsys.readouterr().err
    assert "Internal error" in message and ("Traceback" in message) == debug


def test_an_engine_under_another_name_draws_an_embeddings_shape(monkeypatch):
    monkeypatch.setitem(ENGINES, "other", type("Other", (ExactEngine,), {"name": "other"}))
    bnn = analogbnn.to_bayesian(nn.Embedding(2, 1))
    chip = analogbnn.deploy(bnn, devices.load("two-level:0.5"), Hardware.ideal(), engine="other")
    assert len(chip(torch.zeros(100, dtype=torch.int64)).unique()) == 2


@pytest.mark.parametrize(
    ("needed", "available", "step"),
    [(150, 200, ("study", {"inputs": 150})), (74_000, 150, ("solve", {})), (74_000, 800, ("study", {"inputs": 800}))],
)
def test_more_inputs_are_advised_only_if_the_test_set_could_decide(result, needed, available, step):
    replace, comparison = dataclasses.replace, result.analog.comparison
    result = replace(result, test_size=available, sampling=result.sampling.replace(inputs=50))
    unclear = replace(comparison.outputs, verdict="inconclusive", samples_needed=None, inputs_needed=needed)
    analog = replace(result.analog, comparison=replace(comparison, outputs=unclear))
    assert dataclasses.astuple(next_step(replace(result, chips={"chip": analog}, records={})))[1:3] == step


@pytest.mark.parametrize("of_outputs", ["inconclusive", "equivalent"])
def test_a_report_leads_with_any_level_that_is_different(result, of_outputs):
    replace, comparison = dataclasses.replace, result.analog.comparison
    levels = {"outputs": of_outputs, "predictive": "inconclusive", "decisions": "different"}
    changed = {
        level: replace(comparison.outputs, verdict=verdict, inputs_needed=99) for level, verdict in levels.items()
    }
    analog = replace(result.analog, comparison=replace(comparison, **changed))
    result = replace(result, chips={"chip": analog}, records={})
    assert headline(result).startswith("Different: the chip does not give the software network's decisions.")
    assert tone(result) == "bad" and not re.search("decide|keeps this", next_step(result).purpose)


@pytest.mark.parametrize("as_loader", [False, True])
@pytest.mark.filterwarnings("ignore:.*clip")
def test_without_calibration_inputs_the_verdict_is_that_of_new_inputs(as_loader):
    """Inputs differ in size, so new ones clip where those that set the ranges cannot."""
    torch.manual_seed(0)
    layer, x = nn.Linear(64, 16), torch.randn(240, 64) * torch.rand(240, 1) ** 2
    hardware = Hardware(output_noise=None, input_scaling="fixed", levels=256)

    def distance(inputs, judged, **more):
        found = analogbnn.study(layer, inputs, hardware=hardware, samples=2, **more)
        assert found.summary["examples"]["test"] == judged
        return found.summary["outputs"]["distance"]

    by_default = distance(DataLoader(x[:12], 5) if as_loader else x[:12], 6)
    assert by_default == distance(x[:12], 6, calibration=x[:12])
    assert by_default > 10 * distance(x[:12], 12, calibration=1.001 * x[:12])


@pytest.mark.parametrize("as_loader", [False, True])
@pytest.mark.filterwarnings("ignore:.*clip", "ignore:.*badly calibrated")
def test_without_calibration_inputs_the_scores_are_those_of_new_inputs(as_loader):
    """The mapping fits its few inputs almost exactly, so their errors would be far below the others'."""
    torch.manual_seed(0)
    layer = nn.Linear(64, 32)
    mixing = torch.linalg.qr(torch.randn(64, 64)).Q / torch.arange(1, 65)[:, None]
    x, others = torch.randn(60, 64) @ mixing, torch.randn(30, 64) @ mixing
    hardware = Hardware(output_noise=None, levels=4, energy_allowance=1)

    def error(x=x, **more):
        inputs = DataLoader(x, 7) if as_loader else x
        found = analogbnn.study(layer, inputs, layer(x).detach(), hardware=hardware, samples=2, **more)
        return found.analog.scores["rmse"]

    on_new_inputs = error(calibration=others)
    assert error() == pytest.approx(on_new_inputs, rel=0.15)
    assert error(x[:30], calibration=1.001 * x[:30]) < 0.75 * on_new_inputs
