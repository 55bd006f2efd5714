import copy
import shutil

import pytest
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.digests import digest
from analogbnn.nn.examples import Examples
from analogbnn.training.hardware_aware import device_in_the_loop
from analogbnn.training.loop import Training, maximise_elbo
from analogbnn.training.muon import Muon
from analogbnn.training.splits import Splits
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.trained_models import trained
from crossbar import Hardware
from crossbar.programming.spec import specify


class UnitNoise(nn.Module):
    """Appends the raw level at which Regression's noise is 1."""

    def forward(self, mean):
        return torch.cat([mean, torch.full_like(mean, 0.999).expm1().log()], dim=1)


def test_linear_regression_reaches_its_exact_posterior():
    torch.manual_seed(0)
    x = torch.randn(200, 2)
    y = x @ torch.tensor([[1.0], [-0.5]]) + torch.randn(200, 1)
    bnn = analogbnn.to_bayesian(nn.Sequential(nn.Linear(2, 1, bias=False), UnitNoise()), std=0.2, prior_std=0.1)
    problem = analogbnn.Regression(), Splits(*[Examples(x, y)] * 3)
    maximise_elbo(bnn, *problem, Training(epochs=500, batch_size=200, learning_rate=0.03, epochs_a_check=500))
    precision, posterior = x.T @ x + 100 * torch.eye(2), bnn[0].map.posterior
    torch.testing.assert_close(posterior.mean.T, torch.linalg.solve(precision, x.T @ y), rtol=0, atol=0.005)
    torch.testing.assert_close(posterior.std[0], precision.diag() ** -0.5, rtol=0.06, atol=0)


def test_mixed_precision_reaches_the_least_squares_weights_and_stores_them_in_full():
    torch.manual_seed(0)
    x = torch.randn(200, 2)
    y = x @ torch.tensor([[1.0], [-0.5]]) + torch.randn(200, 1)
    model = nn.Sequential(nn.Linear(2, 1, bias=False), UnitNoise())
    settings = Training(epochs=200, batch_size=200, learning_rate=0.05, kl_weight=0, epochs_a_check=200)
    data = Splits(*[Examples(x, y)] * 3)
    maximise_elbo(model, analogbnn.Regression(), data, settings.replace(mixed_precision=True))
    torch.testing.assert_close(model[0].weight.T, torch.linalg.lstsq(x, y).solution, rtol=0, atol=0.01)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch has Muon from 2.9 on")
@pytest.mark.parametrize("width", [12, 60])
def test_muon_moves_a_hidden_layer_as_torchs_does_and_the_rest_as_adam_does(width):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(30, width), nn.Linear(width, 2))
    theirs, start = copy.deepcopy(ours), ours[0].weight.detach().clone()
    hidden, *rest = theirs.parameters()
    of_torch = torch.optim.Muon([hidden], 0.015, weight_decay=0, adjust_lr_fn="match_rms_adamw")
    optimisers = Muon(ours, 0.01), of_torch, torch.optim.Adam(rest, 0.01)
    for _ in range(3):
        for first, second in zip(ours.parameters(), theirs.parameters(), strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours[0].weight - hidden).norm() < 0.03 * (hidden - start).norm()  # torch's is in bfloat16
    torch.testing.assert_close([*ours.parameters()][1:], rest)


def test_muon_takes_the_same_weights_with_a_device_in_the_loop():
    network = small()[0]
    with device_in_the_loop(network, specify(devices.load("mtj"), Hardware())):
        assert [*map(id, Muon(network, 0.01).hidden)] == [id(network[0].map.posterior.mean)]


def small(optimiser="adam"):
    torch.manual_seed(0)
    x = torch.randn(40, 3)
    data = Splits(*[Examples(x, (x[:, 0] > 0).long())] * 3, lambda x, g: x + torch.rand(x.shape, generator=g))
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 2))
    settings = Training(epochs=4, batch_size=10, optimiser=optimiser)
    return analogbnn.to_bayesian(model), analogbnn.Classification(), data, settings


def interrupt_in_epoch_3(label, done, total):
    if done == 10:
        raise KeyboardInterrupt


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
def test_an_interrupted_run_resumes_exactly(optimiser, tmp_path):
    whole, resumed, steps = small(optimiser), small(optimiser), []
    history = maximise_elbo(*whole)
    with pytest.raises(KeyboardInterrupt):
        maximise_elbo(*small(optimiser), tmp_path / "run", interrupt_in_epoch_3)
    assert maximise_elbo(*resumed, tmp_path / "run", lambda label, done, total: steps.append(done)) == history
    assert steps == list(range(9, 17))
    torch.testing.assert_close(resumed[0].state_dict(), whole[0].state_dict(), rtol=0, atol=0)


def test_checkpoint_version_1_resumes(samples, tmp_path):
    steps = []
    shutil.copy(samples / "checkpoint-v1.safetensors", tmp_path / "run")
    history = maximise_elbo(*small(), tmp_path / "run", lambda label, done, total: steps.append(done))
    assert ([check.epoch for check in history], steps[0]) == ([1, 2, 3, 4], 9)


@pytest.mark.parametrize("damage", [lambda data: data[:-50], lambda data: data[:-1] + b"!", lambda data: b""])
def test_a_damaged_checkpoint_is_not_trusted(damage, tmp_path):
    maximise_elbo(*small(), tmp_path / "run")
    (tmp_path / "run").write_bytes(damage((tmp_path / "run").read_bytes()))
    with pytest.raises(ValueError, match=r"run: the cached network is corrupt.*delete"):
        maximise_elbo(*small(), tmp_path / "run")


def test_networks_are_cached_by_their_settings(empty_cache):
    model, steps = find_model("regression"), []
    problem, settings = model.load(None), model.training.replace(epochs=1)
    first = trained(model, problem, settings)
    again = trained(model, problem, settings, lambda *step: steps.append(step))
    assert not steps
    torch.testing.assert_close(first.network.state_dict(), again.network.state_dict(), rtol=0, atol=0)
    trained(model, problem, settings.replace(kl_weight=0.5))
    problem.data.train.targets[0] += 1
    trained(model, problem, settings)
    assert len([*empty_cache.glob("networks/*.safetensors")]) == 3


def test_a_change_to_the_product_trains_again(empty_cache, monkeypatch):
    model, counts = find_model("regression"), []
    for source in ("this", "this", "another"):
        monkeypatch.setattr("analogbnn.cache.source_digest", source.strip)
        trained(model, model.load(None), model.training.replace(epochs=1))
        counts.append(len([*empty_cache.glob("networks/*.safetensors")]))
    assert counts == [1, 1, 2]


def test_a_checkpoint_of_another_training_is_refused(tmp_path):
    torch.manual_seed(0)
    network, x = analogbnn.to_bayesian(nn.Linear(4, 2)), torch.randn(40, 4)
    y, kept = (x[:, 0] > 0).long(), {"epochs": 1, "checkpoint": tmp_path / "run.safetensors"}
    first, again = (analogbnn.train(network, x, y, **kept) for _ in range(2))
    assert digest([analogbnn.posterior(first)]) == digest([analogbnn.posterior(again)])
    with pytest.raises(ValueError, match="other data"):
        analogbnn.train(network, x, 1 - y, **kept)
    with pytest.raises(ValueError, match="other settings"):
        analogbnn.train(network, x, y, learning_rate=0.1, **kept)
    with pytest.raises(ValueError, match="another network"):
        analogbnn.train(analogbnn.to_bayesian(nn.Linear(4, 2)), x, y, **kept)
