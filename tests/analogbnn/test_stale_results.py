"""A kept result is used again only if nothing that it depends on can have changed."""

import subprocess
import sys
from functools import partial

import pytest
import torch
from torch import nn

import analogbnn
from analogbnn.digests import digest

X = torch.randn(120, 8, generator=torch.Generator().manual_seed(0))
QUICK = {"calibration": -X, "hardware": {"output_noise": [0.5]}, "samples": 2, "inputs": 8, "optimise": False}
THRESHOLD = 0.5


class Capped(nn.Module):
    def __init__(self, cap):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last, self.cap = nn.Linear(8, 16), nn.Linear(16, 3), cap

    def forward(self, x):
        return self.last(self.first(x).clamp(0, self.cap))


def sweep(folder, network=None, **more):
    return analogbnn.sweep(network or Capped(9.0), X, X[:, :3].argmax(1), folder=folder, **QUICK | more).rows[0]


def confident(outputs, targets):
    return (outputs.max(1) > THRESHOLD).mean()


def test_an_unchanged_sweep_is_not_run_again(tmp_path, monkeypatch):
    first = sweep(tmp_path, metrics={"score": confident})
    monkeypatch.setattr("analogbnn.studies.grids.sweep.run_study", None)
    assert sweep(tmp_path, metrics={"score": confident}) == first


def test_a_forward_that_differs_only_for_some_inputs_is_run_again(tmp_path):
    cap = Capped(9.0).first(X[:4]).max().item() + 1e-3
    before = sweep(tmp_path)
    assert sweep(tmp_path, Capped(cap)) == sweep(None, Capped(cap)) != before


def test_a_metric_whose_global_changed_is_run_again(tmp_path, monkeypatch):
    before = sweep(tmp_path, metrics={"score": confident})
    monkeypatch.setitem(globals(), "THRESHOLD", 0.36)
    assert sweep(tmp_path, metrics={"score": confident})["score"] > before["score"]


def test_a_metric_that_reads_a_file_is_always_run_again(tmp_path):
    def stored(outputs, targets):
        return float((tmp_path / "value").read_text())

    for value in (1, 2):
        (tmp_path / "value").write_text(str(value))
        with pytest.warns(UserWarning, match="nothing is reused"):
            assert sweep(tmp_path / "sweep", metrics={"score": stored})["score"] == value


def hooked(factor):
    layer = Capped(1.0)
    layer.register_forward_hook(lambda module, inputs, outputs: factor * outputs)
    return layer


@pytest.mark.parametrize(
    "make",
    [
        Capped,
        hooked,
        nn.LeakyReLU,
        lambda value: lambda x: x + value,
        lambda value: partial(confident, targets=value),
        lambda value: {"weights": torch.full((2,), value)},
    ],
)
def test_a_digest_follows_the_content_and_not_the_object(make):
    assert digest([make(0.1)]) == digest([make(0.1)]) != digest([make(0.2)])


@pytest.mark.slow
def test_a_digest_is_the_same_in_another_process():
    program = (
        "from analogbnn.zoo.catalogue import content_of; from analogbnn.zoo.model_options import Options\n"
        "print([content_of(name, Options()) for name in ('digits', 'regression')])"
    )
    runs = [subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout for _ in range(2)]
    assert runs[0] == runs[1]
