import warnings

import pytest
import safetensors.torch
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.nn.examples import Examples
from analogbnn.training.laplace import fisher_information
from crossbar import Hardware

MTJ = devices.load("mtj")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.lstm, self.attention = nn.Conv1d(4, 4, 1), nn.LSTM(4, 4), nn.MultiheadAttention(4, 2)
        self.norm, self.head = nn.LayerNorm(4), nn.Linear(4, 2)


def test_stds_go_in_and_come_out_by_the_models_own_names():
    model = Mixed()
    stds = {name: 0.01 * torch.rand_like(each) for name, each in model.named_parameters()}
    with pytest.warns(UserWarning, match="stds of norm.weight, norm.bias are not used"):
        found = analogbnn.posterior(analogbnn.to_bayesian(model, stds))
    expected = {name: (each, stds[name]) for name, each in model.named_parameters() if "norm" not in name}
    torch.testing.assert_close(found, expected)
    assert [*analogbnn.posterior(analogbnn.to_bayesian(model, {"head.weight": 0.01}))] == ["head.weight"]
    found = analogbnn.posterior(analogbnn.to_bayesian(model, {"head.weight": 0.01}, relative_std=0.1))
    torch.testing.assert_close(found["head.weight"][1], torch.full((2, 4), 0.01))
    torch.testing.assert_close(found["conv.weight"][1].max(), 0.1 * model.conv.weight.square().mean().sqrt())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"std": {"haed.weight": 0.1}}, "head.weight"),
        ({"std": {"head.weight": torch.ones(4)}}, "has shape"),
        ({"std": {"head.weight": -1}}, "negative"),
        ({"std": 0.1, "relative_std": 0.1}, "one of them"),
    ],
)
def test_wrong_stds_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        analogbnn.to_bayesian(Mixed(), **arguments)


def test_a_large_std_warns():
    with pytest.warns(UserWarning, match=r"large beside .* Linear \(2.8 times"):
        analogbnn.to_bayesian(nn.Linear(1024, 64))
    with warnings.catch_warnings(action="error"):
        analogbnn.to_bayesian(nn.Linear(1024, 64), relative_std=0.05)


@pytest.mark.parametrize("optimise", [False, True])
def test_a_bias_is_drawn_digitally_and_stored(tmp_path, optimise):
    layer, x, stds = nn.Conv1d(3, 2, 1), torch.ones(10_000, 3, 2), torch.tensor([0.1, 0.3])
    bnn = analogbnn.to_bayesian(layer, {"weight": 0.05, "bias": stds})
    chip = analogbnn.deploy(bnn, MTJ, Hardware(adc_bits=12, output_noise=None), x[:50], optimise=optimise)
    for network in (bnn, chip, analogbnn.held(bnn)):
        y = network(x if network in (bnn, chip) else x[:3000]).detach()
        torch.testing.assert_close(y.std((0, 2)), (stds**2 + 3 * 0.05**2).sqrt(), rtol=0.05, atol=0)
        torch.testing.assert_close(y.mean(0), layer(x[0]), rtol=0, atol=0.05)
    prior, found = torch.distributions.Normal(0, 1), analogbnn.posterior(bnn).values()
    expected = sum(torch.distributions.kl_divergence(torch.distributions.Normal(*each), prior).sum() for each in found)
    torch.testing.assert_close(analogbnn.kl(bnn), expected)
    analogbnn.save_chip(chip, tmp_path / "chip.h5")
    assert torch.equal(analogbnn.load_chip(tmp_path / "chip.h5", layer)(x), chip(x))


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix = nn.Parameter(torch.randn(3, 5))

    def forward(self, x):
        return (x @ self.matrix.T).tanh()


def test_a_class_is_named_in_a_refusal_until_it_is_registered(tmp_path, monkeypatch):
    monkeypatch.setattr("analogbnn.nn.conversion.kinds._EQUIVALENTS", {})
    model, x = nn.Sequential(nn.Sequential(Gated())), torch.randn(4, 5)
    with pytest.raises(ValueError, match="with Gated inside"):
        analogbnn.to_bayesian(model, layers="0")

    def equivalent(module):
        linear = nn.Linear(5, 3, bias=False)
        linear.weight = module.matrix
        return nn.Sequential(linear, nn.Tanh())

    analogbnn.register_layer(Gated, equivalent)
    assert [*analogbnn.posterior(analogbnn.to_bayesian(model, {"0.0.matrix": 0.1}))] == ["0.0.matrix"]
    analogbnn.save_chip(analogbnn.deploy(model, MTJ, Hardware.ideal()), tmp_path / "chip.h5")
    torch.testing.assert_close(analogbnn.load_chip(tmp_path / "chip.h5", model)(x), model(x))


def test_the_fisher_information_is_the_diagonal_of_the_hessian_of_a_softmax_regression():
    layer, x = nn.Linear(5, 4), torch.randn(10, 5)
    bnn, many = analogbnn.to_bayesian(layer, 0.01), Examples(x.repeat(500, 1))
    with analogbnn.mean_weights(bnn):
        (found,) = fisher_information(bnn, analogbnn.Classification(), many, 0).values()
    hessian = torch.func.hessian(lambda weight: (x @ weight.T + layer.bias).logsumexp(1).sum())(layer.weight)
    torch.testing.assert_close(found / 500, hessian.view(20, 20).diagonal().view(4, 5), rtol=0.1, atol=0)


def test_laplace_is_a_linear_regressions_posterior_up_to_its_temperature():
    x, model = torch.randn(800, 4) * torch.tensor([0.3, 1, 2, 4]), nn.Linear(4, 1)
    y = model(x).detach() + 0.5 * torch.randn(800, 1)
    (_, std), *_ = analogbnn.posterior(
        analogbnn.laplace(model, x[:400], y[:400], validation=(x[400:], y[400:]))
    ).values()
    factors = std / (x[:400].square().sum(0) / 0.25 + 1 / model.weight.square().mean()) ** -0.5
    assert factors.max() < 1.03 * factors.min() and 0.2 < factors.mean() < 1.1


def trained_classifier():
    x = torch.randn(1500, 10)
    y = (x[:, :3] + 0.5 * torch.randn(1500, 3)).argmax(1)
    model = nn.Sequential(nn.Linear(10, 64), nn.ReLU(inplace=True), nn.Linear(64, 3))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(80):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[:500]), y[:500]).backward()
        optimiser.step()
    return model, x, y


def test_laplace_is_no_worse_on_new_examples_and_a_study_compares_it_with_the_softmax():
    model, x, y = trained_classifier()
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x[500:1000], y[500:1000]), 33, shuffle=True)
    with torch.no_grad():
        bnn = analogbnn.laplace(model, loader)
    result = analogbnn.study(bnn, x[1000:], y[1000:], ideal=True, samples=4, inputs=10, shifted=5 * x[:100])
    plain = model(x[1000:]).detach()
    assert result.summary["software"]["nll"] < nn.functional.cross_entropy(plain, y[1000:]) + 0.01
    assert result.summary["software"]["accuracy"] > (plain.argmax(1) == y[1000:]).float().mean() - 0.015
    assert result.summary["software"]["epistemic_entropy"] > 1e-4 and all(
        each.requires_grad for each in bnn.parameters()
    )
    from sklearn.metrics import roc_auc_score

    expected = roc_auc_score(plain.argmax(1) != y[1000:], -plain.softmax(1).amax(1))
    assert result.summary["detection"]["errors"]["softmax"] == pytest.approx(expected, abs=1e-3)
    assert "shifted" in result.summary["detection"]


FINISHED = """
import torch

def problem():
    model, x = torch.nn.Linear(6, 3), 5 * torch.randn(90, 6)
    return {"model": model, "test": (x, model(x).argmax(1))}
"""


def test_a_finished_network_needs_no_training_set(run, refused, tmp_path):
    (tmp_path / "finished.py").write_text(FINISHED)
    safetensors.torch.save_file({"weight": torch.full((3, 6), 0.01)}, tmp_path / "stds.safetensors")
    command = "deploy", "--model", f"{tmp_path / 'finished.py'}:problem", "--samples", 8
    plain = run(*command)
    assert plain["software"]["accuracy"] == 1 and plain["uncertainty_kept"] is None
    assert run(*command, "--posterior", tmp_path / "stds.safetensors")["size"]["parameters"] == 18 + 18 + 3
    assert run(*command, "--posterior", "Laplace")["examples"] == {"train": 15, "validation": 15, "test": 60}
    assert "no safetensors file" in refused(*command, "--posterior", tmp_path / "finished.py")
    assert "no training set" in refused(*command, "--epochs", 1)


@pytest.mark.slow
def test_noise_that_averages_out_but_shifts_the_relus_does_not_cost_accuracy():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(4, 4, 1), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(4, 1))
    model[4].weight.data.fill_(1.0)
    x = torch.randn(6200, 4, 400)
    with torch.no_grad():
        y = model(x) + 0.02 * torch.randn(6200, 1)
        bnn = analogbnn.laplace(model, x[:200], y[:200], validation=(x[200:], y[200:]), layers="0")
        shift = (bnn(x) - model(x)).mean() / 0.02
    assert 0.002 < shift**2 / 2 < 0.02  # in nats


def test_embeddings_have_no_laplace_posterior():
    with pytest.raises(ValueError, match="needs a likelihood"):
        analogbnn.laplace(nn.Linear(4, 3), torch.randn(40, 4), task=analogbnn.Embeddings())
