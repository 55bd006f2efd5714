"""The manual's ways from other libraries' posteriors, against those libraries' own samples."""

import runpy

import pytest
import torch
from torch import nn

import analogbnn

pytestmark = pytest.mark.slow
X = torch.randn(60, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([0.5, 1, 3])
Y = (X[:, 0] > 0).long()


@pytest.fixture
def manual(root):
    names = runpy.run_path(root / "examples" / "other_posteriors.py")
    torch.manual_seed(0)
    return names


def assert_same(bnn, samples):
    """`samples` holds draws of the weights and then the biases, flattened."""
    mean, std = (
        torch.cat([each.flatten() for each in part]) for part in zip(*analogbnn.posterior(bnn).values(), strict=True)
    )
    assert ((samples.mean(0) - mean).abs() < 5 * std / len(samples) ** 0.5).all() and std.max() > 1.2 * std.min()
    torch.testing.assert_close(samples.std(0), std, rtol=0.06, atol=0)


@pytest.mark.filterwarnings("ignore:the std is large")
def test_ivon(manual):
    ivon, model, samples = pytest.importorskip("ivon", reason="ivon-opt is not installed"), nn.Linear(3, 2), []
    optimiser = ivon.IVON(model.parameters(), lr=0.05, ess=len(X), beta2=0.98)
    for _ in range(200):
        with optimiser.sampled_params(train=True):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(X), Y).backward()
        optimiser.step()
    for _ in range(3000):
        with optimiser.sampled_params():
            samples.append(nn.utils.parameters_to_vector(model.parameters()).detach())
    assert_same(manual["from_ivon"](model, optimiser), torch.stack(samples))


@pytest.mark.filterwarnings("ignore")
def test_laplace_torch(manual):
    laplace, model = pytest.importorskip("laplace", reason="laplace-torch is not installed"), nn.Linear(3, 2)
    la = laplace.Laplace(model, "classification", subset_of_weights="all", hessian_structure="diag")
    la.fit(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, Y), 20))
    assert_same(manual["from_laplace_torch"](model, la), la.sample(3000))


@pytest.mark.filterwarnings("ignore:the std is large")
def test_pyro(manual):
    pyro = pytest.importorskip("pyro", reason="pyro-ppl is not installed")
    layer = pyro.nn.PyroModule[nn.Linear](3, 2)
    layer.weight = pyro.nn.PyroSample(pyro.distributions.Normal(0.0, 1.0).expand([2, 3]).to_event(2))
    layer.bias = pyro.nn.PyroSample(pyro.distributions.Normal(0.0, 1.0).expand([2]).to_event(1))

    def model():
        pyro.sample("y", pyro.distributions.Categorical(logits=layer(X)).to_event(1), obs=Y)

    guide = pyro.infer.autoguide.AutoNormal(model)
    inference = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.03}), pyro.infer.Trace_ELBO())
    for _ in range(200):
        inference.step()
    samples = torch.stack(
        [torch.cat([draw["weight"].flatten(), draw["bias"]]) for draw in (guide() for _ in range(3000))]
    )
    assert_same(manual["from_pyro"](nn.Linear(3, 2), guide), samples.detach())
