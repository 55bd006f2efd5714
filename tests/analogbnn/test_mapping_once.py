"""A study of a stored chip, the cache of mappings, and chips that are too large."""

import types

import numpy as np
import psutil
import pytest
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.deployment import mapper
from analogbnn.nn.examples import Examples, in_batches
from crossbar import Hardware
from crossbar.cells import Cells, Plane
from crossbar.compiling import launch
from crossbar.mapping.steps.gains import _sum_over_rows

MTJ = devices.load("mtj")
X = torch.randn(200, 12, generator=torch.Generator().manual_seed(0))
QUICK = "--epochs", 1, "--samples", 2, "--inputs", 4


def network(width=24):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(12, width), nn.ReLU(), nn.Linear(width, 3)).requires_grad_(False)


@pytest.mark.parametrize("optimise", [False, True])
def test_a_study_of_a_chip_is_of_that_very_chip(optimise):
    model, hardware = network(), Hardware(stuck_high=0.02, output_noise=None)
    chip = analogbnn.deploy(model, MTJ, hardware, X, seed=7, optimise=optimise)
    found = analogbnn.study(model, X, chip=chip, samples=2, inputs=200).summary
    error = ((chip(X) - model(X)).square().mean(0) / model(X).var(0)).mean().item()
    assert found["outputs"]["distance"] == pytest.approx(error, rel=0.05)
    assert next(iter(found["causes"])) == "stuck devices"
    with pytest.raises(ValueError, match="another network"):
        analogbnn.study(network(20), X, chip=chip)
    with pytest.raises(ValueError, match="mapped already"):
        analogbnn.study(model, X, chip=chip, device="pcm")


@pytest.mark.slow
def test_the_command_maps_once_and_studies_what_it_exported(run, refused, tmp_path, empty_cache, monkeypatch):
    first = run("deploy", *QUICK)
    monkeypatch.setattr(mapper.Designer, "searched", None)
    again = run("deploy", *QUICK)
    assert (again["steps"], again["outputs"]) == (first["steps"], first["outputs"]) and first["steps"]
    run("export", "--epochs", 1)
    (stored := tmp_path / "chip.h5").write_bytes((tmp_path / "out" / "chip.h5").read_bytes())
    assert run("deploy", "--chip", stored, *QUICK)["analog"] == first["analog"]
    assert "mapped already" in refused("deploy", "--chip", stored, "--device", "pcm", *QUICK)


def test_a_chip_that_cannot_fit_in_memory_is_refused_with_what_would(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=2**24))
    with pytest.raises(ValueError, match=r"4 million weights need at least .* would fit"):
        analogbnn.deploy(nn.Linear(2000, 2000), MTJ, Hardware.ideal())


def test_a_stored_chip_of_nearest_levels_takes_three_bytes_a_weight(tmp_path):
    torch.manual_seed(0)
    chip = analogbnn.deploy(nn.Linear(768, 768), MTJ, Hardware(), torch.randn(64, 768))
    analogbnn.save_chip(chip, tmp_path / "chip.h5")
    assert (tmp_path / "chip.h5").stat().st_size < 3 * 768**2


def test_calibration_takes_few_tokens_at_a_time_and_in_order_of_length():
    mask = torch.arange(128) < torch.randint(1, 129, (100, 1), generator=torch.Generator().manual_seed(0))
    batches = [each.inputs for each in in_batches(Examples({"input_ids": mask.long(), "attention_mask": mask.long()}))]
    assert max(batch["input_ids"].numel() for batch in batches) <= 1024
    assert torch.equal(torch.cat([batch["attention_mask"].sum(1) for batch in batches]), mask.sum(1).sort().values)


def test_cells_that_start_silent_take_noise_and_lose_it_again():
    part = Cells(torch.ones(300, 300), [Plane(torch.zeros(300, 300), devices.Shape("gaussian"))])
    cells = part.blank(600, 300)
    cells.write(slice(300), part)
    assert cells.are_silent(slice(None)) and cells.mean.sum() == 300**2
    part.scales[0, 5, 5] = 1
    cells.write(slice(300), part)
    assert cells.scales.sum() == 1
    cells.write(slice(300), part.blank(300, 300))
    assert cells.are_silent(slice(None))


def test_the_sums_behind_the_gains_are_those_of_plain_numpy():
    rng = np.random.default_rng(0)
    mean, gains, by_row, table = (
        rng.normal(size=(9, 5)),
        0.5 + rng.random((3, 5)),
        rng.random((9, 5)),
        rng.random((513, 4)),
    )
    by_row[:, :2] = [2, 30]
    fixed, sums = np.zeros((3, 5)), np.zeros((3, 5, 4))
    launch(_sum_over_rows, 1, fixed, sums, mean, gains, by_row, table)
    wanted = mean / (2 * gains[:, None])
    share = wanted.clip(-1, 1)
    expected = by_row[:, 2] @ (wanted - share) ** 2 + by_row[:, 3] @ (30 * share - np.rint(30 * share)) ** 2
    np.testing.assert_allclose(fixed, expected)
    np.testing.assert_allclose(
        sums, np.einsum("r,trcf->tcf", by_row[:, 4], table[np.rint(256 * share + 256).astype(int)])
    )


def test_a_given_chips_ablations_are_on_its_own_silicon():
    model = network()
    chip = analogbnn.deploy(model, MTJ, Hardware.ideal(stuck_high=0.02), X, seed=7)
    summary = analogbnn.study(model, X, chip=chip, samples=2, budget=True).summary
    alone = next(each["alone"] for each in summary["budget"]["effects"] if each["effect"] == "stuck devices")
    assert alone["outputs"]["distance"] == pytest.approx(summary["outputs"]["distance"], rel=1e-4)


@pytest.mark.parametrize("device", ["pcm", "mtj"])
def test_a_costly_study_never_draws_the_cells_of_a_large_array_again(device, monkeypatch):
    monkeypatch.setattr("crossbar.mapping.commissioning._MANY_CELLS", 1)
    monkeypatch.setattr("analogbnn.comparing.sampling_options._COSTLY", 1)
    monkeypatch.setattr("crossbar.cells.Cells.free", lambda cells, _, free=Cells.free: free(cells, [].pop))
    torch.manual_seed(0)
    network, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3)), torch.randn(200, 8)
    assert analogbnn.study(network, x, network(x).argmax(1), device, engine="auto", samples=4).summary["decisions"]
    with pytest.raises(IndexError):  # from the empty list
        analogbnn.deploy(network, devices.load(device), Hardware(), x, engine="auto")[0].weight.sum()
