"""Users' own metrics, and the tasks beside classification, regression and causal language."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.neighbors import NearestNeighbors
from torch import nn

import analogbnn
import devices
from crossbar import Hardware

X = torch.randn(300, 8, generator=torch.Generator().manual_seed(0))
QUICK = {"samples": 4, "inputs": 16, "optimise": False}
# Its reads have no noise, so a chip that is deployed again gives the study's own outputs.
COARSE = {"hardware": Hardware(levels=3, output_noise=None), "calibration": -X}


def network(outputs):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, outputs, bias=False)).requires_grad_(False)


def f1(outputs, targets):
    return metrics.f1_score(targets, outputs.argmax(1), average="macro")


def test_a_metric_is_a_row_of_the_scores_with_an_interval_for_its_change(tmp_path):
    model = network(3)
    y, chip = model(X).argmax(1), analogbnn.deploy(model, devices.load("mtj"), **COARSE)
    found = analogbnn.study(model, X, y, metrics={"<f1>": f1}, **COARSE, **QUICK)
    wanted, change = f1(chip(X).numpy(), y), found.summary["changes"]["<f1>"]
    assert (found.summary["software"]["<f1>"], found.summary["analog"]["<f1>"]) == pytest.approx((1, wanted))
    assert change["low"] < wanted - 1 < change["high"] < 0 and "<f1>" in found.scores
    page = analogbnn.write_report(found, tmp_path).read_text()
    assert "&lt;f1&gt;" in page and "<f1>" not in page


def test_a_metric_that_raises_is_named_before_any_chip_is_made():
    stages = []
    with pytest.raises(ValueError, match=r"'mine' raised .*\(outputs, targets\)"):
        own = {"mine": metrics.f1_score}
        analogbnn.study(network(3), X, X[:, :3].argmax(1), metrics=own, progress=lambda *said: stages.append(said[0]))
    assert not any("chip" in stage or "ideal" in stage or "sensitivity" in stage for stage in stages)


def test_a_sweep_has_a_column_for_a_metric(tmp_path):
    model = network(3)
    found = analogbnn.sweep(model, X, model(X).argmax(1), hardware={"levels": [2, 16]}, metrics={"own f1": f1}, **QUICK)
    coarse, fine = found.rows
    assert coarse["own f1"] < fine["own f1"] <= fine["software_own f1"] == 1
    assert "own f1" in analogbnn.write_report(found, tmp_path).read_text()


def test_the_command_takes_a_modules_function(run, refused, tmp_path):
    (tmp_path / "own.py").write_text("def top1(outputs, targets):\n    return (outputs.argmax(1) == targets).mean()\n")
    quick = "--epochs", 1, "--samples", 2, "--inputs", 4, "--ideal"
    summary = run("deploy", "--metric", f"{tmp_path}/own.py:top1", *quick)
    assert summary["analog"]["top1"] == pytest.approx(summary["analog"]["accuracy"])
    assert "top5" in refused("deploy", "--metric", f"{tmp_path}/own.py:top5", *quick)


def test_embeddings_are_scored_by_their_cosines_and_neighbours():
    model = network(12)
    ours, theirs = model(X), analogbnn.deploy(model, devices.load("mtj"), **COARSE)(X)
    found = analogbnn.study(model, X, task=analogbnn.Embeddings(), **COARSE, **QUICK).summary
    near = [NearestNeighbors(n_neighbors=10, metric="cosine").fit(each).kneighbors()[1] for each in (ours, theirs)]
    overlap = np.mean([len({*one} & {*other}) / 10 for one, other in zip(*near, strict=True)])
    assert found["analog"]["cosine"] == pytest.approx(torch.cosine_similarity(ours, theirs).mean().item(), abs=1e-4)
    assert found["analog"]["neighbour_overlap"] == pytest.approx(overlap, abs=0.01) and overlap < 0.9
    assert found["predictive"]["verdict"] == "different"
    assert analogbnn.study(model, X, task=analogbnn.Embeddings(), ideal=True).summary["predictive"]["distance"] < 1e-5


def test_each_label_of_several_has_its_own_sigmoid():
    model = network(4)
    y = (model(X) + 0.2 * torch.randn(300, 4) > 0).long()
    found = analogbnn.study(model, X, y, task="multi-label", ideal=True, **QUICK).summary["software"]
    assert found["accuracy"] == pytest.approx(((model(X) > 0) == y).float().mean().item())
    assert found["nll"] == pytest.approx(nn.functional.binary_cross_entropy_with_logits(model(X), y.float()).item())


def test_a_sigmoids_output_is_not_taken_for_a_logit():
    model = nn.Sequential(network(1), nn.Sigmoid())
    with pytest.raises(ValueError, match="sigmoid"):
        analogbnn.study(model, X, (model(X)[:, 0] > 0.5).long(), ideal=True, **QUICK)


class ReadsAWeight(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.head = nn.Linear(8, 64), nn.Linear(64, 3)

    def forward(self, x):
        return self.head(x @ self.inner.weight.T)


def test_a_layer_that_is_only_read_as_a_weight_is_not_called_analog():
    with pytest.warns(UserWarning, match="inner"):
        assert analogbnn.study(ReadsAWeight(), X, **QUICK).summary["placement"]["inner"] != "analog"


def test_a_model_that_mostly_stays_digital_says_so_in_its_headline(tmp_path):
    with pytest.warns(UserWarning, match="stay digital"):
        found = analogbnn.study(network(2), X, layers="2", **QUICK)
    assert "20% of" in analogbnn.write_report(found, tmp_path).read_text().partition("</header>")[0]


@pytest.mark.parametrize("outputs", [(-1,), (-1, 1)])
@pytest.mark.parametrize("targets", [(-1,), (-1, 1)])
def test_a_metrics_outputs_do_not_broadcast_against_its_targets(outputs, targets):
    model = nn.Sequential(network(1), nn.Flatten(0), nn.Unflatten(0, outputs))
    y = (model(X).flatten() + 0.1 * X[:, 0]).view(targets)
    own = {"mine": lambda found, wanted: np.abs(found - wanted).mean()}
    scores = analogbnn.study(model, X, y, metrics=own, ideal=True, **QUICK).summary["software"]
    assert scores["mine"] == pytest.approx(0.1 * X[:, 0].abs().mean().item(), rel=1e-4)


@pytest.mark.parametrize("name", ["distance", "energy", "hardware.levels", "decisions_verdict", "error"])
def test_a_metric_cannot_take_a_sweeps_column(name):
    with pytest.raises(ValueError, match="would replace the column"):
        analogbnn.sweep(network(3), X, X[:, :3].argmax(1), hardware={"levels": [2, 4]}, metrics={name: f1})


def test_a_metrics_name_stays_text_in_the_header(tmp_path):
    found = analogbnn.sweep(network(3), X, X[:, :3].argmax(1), hardware={"levels": [4]}, metrics={"=1+1": f1}, **QUICK)
    analogbnn.write_report(found, tmp_path)
    header = (tmp_path / "results.csv").read_text().splitlines()[0].split(",")
    assert "'=1+1" in header and not any(name.startswith("=") for name in header)


@pytest.mark.filterwarnings("ignore:.*badly calibrated")
def test_the_nll_of_an_outlier_is_its_cross_entropy():
    model, x, y = nn.Linear(8, 3).requires_grad_(False), X.clone(), X[:, :3].argmax(1)
    x[3, 2] = 99_999
    y[3] = model(x)[3].argmin()
    found = analogbnn.study(model, x, y, ideal=True, **QUICK).summary["software"]["nll"]
    assert found == pytest.approx(nn.functional.cross_entropy(model(x), y).item(), rel=1e-3)


@pytest.mark.parametrize("task", [None, analogbnn.Embeddings()])
def test_an_offset_of_the_outputs_changes_no_distance(task):
    def distance(offset):
        model = nn.Sequential(network(4), nn.Linear(4, 2)).double()
        model[1].bias.data += offset
        noisy = {"hardware": Hardware(output_noise=3.0), "calibration": -X.double(), "layers": "0"}
        return analogbnn.study(model, X.double(), task=task, **noisy, **QUICK | {"samples": 32}).summary["outputs"]

    plain, shifted = distance(0), distance(1e8)
    assert shifted["verdict"] == "different" and shifted["distance"] == pytest.approx(plain["distance"], rel=0.3)
