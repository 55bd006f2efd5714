import copy

import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch.nn.utils import prune

import analogbnn
import devices
from analogbnn.nn.network import find
from analogbnn.nn.posterior import Posterior
from crossbar import Array, Hardware

MTJ, IDEAL = devices.load("mtj"), Hardware.ideal(rows=5, columns=3)
LAYERS = {
    "linear": (lambda: nn.Linear(7, 4), (3, 7)),
    "linear, two batch axes": (lambda: nn.Linear(7, 4, bias=False), (2, 3, 7)),
    "conv": (lambda: nn.Conv2d(2, 3, 3), (2, 2, 5, 6)),
    "conv, strided": (lambda: nn.Conv2d(2, 4, (2, 3), (2, 1), (1, 2), (2, 1), bias=False), (2, 2, 6, 5)),
    "conv1d": (lambda: nn.Conv1d(2, 3, 3, stride=2, padding=1), (2, 2, 7)),
    "conv3d": (lambda: nn.Conv3d(1, 2, (1, 2, 3), dilation=(1, 2, 1)), (2, 1, 2, 4, 4)),
    "conv, groups": (lambda: nn.Conv2d(4, 6, 2, padding="same", groups=2), (2, 4, 4, 4)),
    "conv, reflected": (lambda: nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect"), (2, 1, 4, 4)),
    "transposed1d": (lambda: nn.ConvTranspose1d(2, 3, 3, stride=2, padding=1, output_padding=1), (2, 2, 4)),
    "transposed2d": (lambda: nn.ConvTranspose2d(4, 6, (2, 3), (2, 1), (0, 1), groups=2, dilation=(1, 2)), (2, 4, 2, 3)),
    "transposed3d": (lambda: nn.ConvTranspose3d(2, 2, (1, 2, 2), stride=(1, 3, 1), bias=False), (2, 2, 1, 2, 2)),
    "conv, circular": (lambda: nn.Conv2d(1, 2, 2, padding="same", dilation=3, padding_mode="circular"), (2, 1, 4, 5)),
}
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=LAYERS)
def case(request, seeded):
    make, size = LAYERS[request.param]
    return make(), torch.randn(size)


def test_without_noise_every_form_equals_the_original(case):
    layer, x = case
    bnn, noisy = analogbnn.to_bayesian(layer, std=0), analogbnn.to_bayesian(layer)
    for inputs in (x, x[0], x[:0]):
        with analogbnn.mean_weights(noisy):
            for network in (bnn, noisy, analogbnn.deploy(bnn, MTJ, IDEAL), analogbnn.deploy(layer, MTJ, IDEAL)):
                torch.testing.assert_close(network(inputs), layer(inputs))
    assert not torch.allclose(noisy(x), layer(x))


@pytest.mark.parametrize("on_chip", [False, True])
def test_every_output_has_its_own_noise_of_the_right_variance(case, on_chip):
    layer, x = case
    bnn, reads = analogbnn.to_bayesian(layer, std=0.3).eval(), 6000
    network = analogbnn.deploy(bnn, MTJ, IDEAL) if on_chip else bnn
    squares = copy.deepcopy(layer)
    squares.bias, squares.weight.data = None, torch.full_like(layer.weight, 0.09)
    with torch.no_grad():
        variance = squares(x[:1] ** 2)
        scores = ((network(x[:1].expand(reads, *x.shape[1:])) - layer(x[:1])) / variance.sqrt())[:, variance[0] > 0]
    assert (scores.T @ scores / reads - torch.eye(scores.shape[1])).abs().max() < 5.5 * np.sqrt(2 / reads)


def test_a_chip_takes_any_memory_order_and_keeps_it():
    layer, x = nn.Conv2d(3, 4, 2), torch.randn(4, 5, 6, 3).permute(0, 3, 1, 2)
    chip = analogbnn.deploy(layer, MTJ, IDEAL)
    for inputs in (x, x.contiguous(), x[1::2, :, 1:], x[:1].expand(2, -1, -1, -1)):
        torch.testing.assert_close(chip(inputs), layer(inputs))
    assert chip(x).stride() == layer(x).stride() != chip(x.contiguous()).stride()


def test_gradients_match_finite_differences(case):
    layer, x = case
    bnn = analogbnn.to_bayesian(layer.double(), std=0.3)
    names, values = zip(*bnn.named_parameters(), strict=True)

    def output(x, *values):
        bnn.map.generator.manual_seed(0)
        return torch.func.functional_call(bnn, dict(zip(names, values, strict=True)), x)

    assert torch.autograd.gradcheck(output, (x.double().requires_grad_(), *values), fast_mode=True)


def test_a_zero_input_has_finite_gradients():
    bnn, x = analogbnn.to_bayesian(nn.Linear(3, 2)), torch.zeros(4, 3, requires_grad=True)
    bnn(x).sum().backward()
    assert all(value.grad.isfinite().all() for value in (x, *bnn.parameters()))


def test_kl_is_torchs_summed_over_weights():
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Linear(4, 5))
    prior = distributions.Normal(0, 0.7)
    expected = sum(distributions.kl_divergence(distributions.Normal(m.weight, 0.05), prior).sum() for m in model)
    torch.testing.assert_close(analogbnn.kl(analogbnn.to_bayesian(model, prior_std=0.7)), expected)


def test_shared_and_tied_layers_are_counted_and_programmed_once():
    first, tied, x = nn.Linear(4, 4), nn.Linear(4, 4), torch.randn(3, 4)
    tied.weight = first.weight
    model = nn.Sequential(first, nn.Tanh(), first, tied)
    assert analogbnn.kl(analogbnn.to_bayesian(model)) == analogbnn.kl(analogbnn.to_bayesian(first))
    chip = analogbnn.deploy(analogbnn.to_bayesian(model, std=0), MTJ, IDEAL)
    assert len(find(chip, Array)) == 1
    torch.testing.assert_close(chip(x), model(x))


def test_layers_of_a_chip_draw_independently():
    bnn = analogbnn.to_bayesian(nn.ModuleList([nn.Linear(1, 4), nn.Linear(1, 4)]))
    for network in (bnn, analogbnn.deploy(bnn, MTJ, IDEAL)):
        series = torch.cat([layer(torch.ones(20_000, 1)) for layer in network], dim=1).detach()
        assert (torch.corrcoef(series.T) - torch.eye(8)).abs().max() < 4.5 / np.sqrt(20_000)


def test_nothing_given_is_changed_and_seeds_repeat():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), torch.randn(8, 4)
    weights, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    bnn, twin = analogbnn.to_bayesian(model), analogbnn.to_bayesian(model)
    chips = [analogbnn.deploy(bnn, MTJ, Hardware(), calibration=x, seed=seed) for seed in (1, 1, 2)]
    analogbnn.compare(bnn, chips[0], x, samples=5)
    first, same, other = (chip(x) for chip in chips)
    assert torch.equal(first, same) and not torch.equal(first, other)
    assert bnn.training and not chips[0].training
    assert torch.equal(bnn(x), twin(x))
    torch.testing.assert_close(model.state_dict(), weights)
    assert torch.equal(generator, torch.get_rng_state())


def test_a_stored_chip_keeps_its_cells_and_ranges():
    x = torch.randn(8, 4)
    chip, other = (analogbnn.deploy(analogbnn.to_bayesian(nn.Linear(4, 2)), MTJ, calibration=k * x) for k in (1, 9))
    other.load_state_dict(chip.state_dict())
    assert torch.equal(chip(x), other(x))


def test_a_layer_that_stays_digital_is_named():
    with pytest.warns(UserWarning, match=r"0 \(Bilinear\)"):
        analogbnn.to_bayesian(nn.Sequential(nn.Bilinear(2, 2, 2), nn.Linear(2, 2)))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda bnn: analogbnn.to_bayesian(nn.Linear(2, 2), std=-1), "std"),
        (lambda bnn: analogbnn.to_bayesian(nn.Linear(2, 2), std=float("nan")), "std"),
        (lambda bnn: analogbnn.to_bayesian(nn.ReLU()), "no .*layer"),
        (lambda bnn: analogbnn.to_bayesian(bnn), "already"),
        (lambda bnn: analogbnn.to_bayesian(nn.Sequential(nn.LazyLinear(2))), "no weights yet"),
        (lambda bnn: analogbnn.to_bayesian(prune.identity(nn.Linear(2, 2), "weight")), "prun"),
        (lambda bnn: analogbnn.deploy(bnn, MTJ, Hardware(), torch.ones(2, 3).double()), "float64"),
        (lambda bnn: analogbnn.kl(nn.Linear(2, 2)), "to_bayesian"),
        (lambda bnn: analogbnn.deploy(bnn, MTJ, Hardware()), "calibration"),
        (lambda bnn: analogbnn.deploy(bnn, MTJ, Hardware(), torch.zeros(0, 3)), "calibration"),
        (lambda bnn: analogbnn.deploy(bnn, MTJ, Hardware(), torch.ones(2, 4)), r"layer '0'.*\(2, 4\)"),
        (lambda bnn: analogbnn.deploy(bnn, MTJ, IDEAL)(torch.ones(2, 4)), r"layer '0'.*\(2, 4\)"),
    ],
)
def test_a_wrong_argument_names_its_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make(analogbnn.to_bayesian(nn.Sequential(nn.Linear(3, 2))))


def test_one_std_in_memory_for_all_weights_is_constant_only_if_it_is_zero():
    posterior = Posterior.of_constant(nn.Parameter(torch.ones(3, 2)))
    assert not posterior.varies()
    posterior.log_std = nn.Parameter(torch.zeros(()).expand(3, 2))
    assert posterior.varies() and torch.equal(posterior.std, torch.ones(3, 2))
