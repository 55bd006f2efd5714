import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import analogbnn
import devices
from analogbnn.deployment.cost import prediction_cost
from analogbnn.nn.network import find
from crossbar import Array, Hardware

MTJ, IDEAL = devices.load("mtj"), Hardware.ideal(rows=5, columns=7)
PADDED = torch.tensor([[False] * 4, [False, False, True, True], [False] * 3 + [True]])
CAUSAL = torch.ones(4, 4).triu(1).bool()
pytestmark = pytest.mark.filterwarnings("ignore:.*(nested.tensor|too small for rank)")


def randn(*size):
    return torch.randn(size, dtype=torch.float64)


def packed():
    return pack_padded_sequence(randn(5, 3, 4), [2, 5, 3], enforce_sorted=False)


def encoder(**options):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, **options), 2)


MODULES = {
    "lstm": lambda: (nn.LSTM(4, 3, 2, batch_first=True, dropout=0.5), randn(3, 5, 4)),
    "lstm, state": lambda: (nn.LSTM(4, 3, 2, bidirectional=True), randn(5, 2, 4), (randn(4, 2, 3), randn(4, 2, 3))),
    "lstm, packed": lambda: (nn.LSTM(4, 3, 2, bidirectional=True), packed(), (randn(4, 3, 3), randn(4, 3, 3))),
    "lstm, projected": lambda: (nn.LSTM(4, 3, 2, proj_size=2, bias=False), randn(5, 4)),
    "gru, packed": lambda: (nn.GRU(4, 3, 2, bidirectional=True), packed()),
    "gru, one sequence": lambda: (nn.GRU(4, 3), randn(5, 4), randn(1, 3)),
    "rnn": lambda: (nn.RNN(4, 3, nonlinearity="relu"), randn(5, 2, 4)),
    "lstm cell": lambda: (nn.LSTMCell(4, 3), randn(2, 4), (randn(2, 3), randn(2, 3))),
    "gru cell": lambda: (nn.GRUCell(4, 3), randn(4), randn(3)),
    "rnn cell": lambda: (nn.RNNCell(4, 3), randn(2, 4), randn(2, 3)),
    "attention": lambda: (nn.MultiheadAttention(4, 2, batch_first=True), *[randn(3, 4, 4)] * 3, PADDED, True, CAUSAL),
    "attention, cross": lambda: (
        nn.MultiheadAttention(4, 2, kdim=3, vdim=5, add_bias_kv=True, add_zero_attn=True),
        *(randn(6, 3, 4), randn(4, 3, 3), randn(4, 3, 5), PADDED),
    ),
    "attention, one sequence": lambda: (nn.MultiheadAttention(4, 1, bias=False), *[randn(3, 4)] * 3),
    "encoder": lambda: (encoder(batch_first=True), randn(3, 4, 4), None, PADDED),
    "encoder, steps first": lambda: (encoder(norm_first=True, activation="gelu"), randn(4, 3, 4), CAUSAL),
    "transformer": lambda: (
        nn.Transformer(4, 2, 1, 1, 6, batch_first=True),
        randn(2, 3, 4),
        randn(2, 4, 4),
        None,
        CAUSAL,
    ),
    "embedding": lambda: (nn.Embedding(12, 3), torch.randint(12, (2, 3, 9))),
    "embedding, padded": lambda: (nn.Embedding(12, 3, padding_idx=0), torch.arange(12, dtype=torch.int32)),
    "output size": lambda: (nn.ConvTranspose2d(2, 3, 3, stride=3), randn(1, 2, 2, 2), (8, 7)),
    "grouped": lambda: (nn.Conv2d(4, 6, 2, stride=2, padding=1, groups=2), randn(2, 4, 3, 3)),
    "grouped, transposed": lambda: (nn.ConvTranspose1d(6, 4, 2, stride=2, groups=2), randn(2, 6, 3)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def flat(output):
    parts = output if isinstance(output, tuple) else [output]
    return torch.cat([flat(p) if isinstance(p, tuple) else p.flatten() for p in parts if p is not None])


@pytest.mark.parametrize("name", MODULES)
def test_without_noise_each_equals_the_original_and_with_it_each_layer_is_read(name, tmp_path):
    module, *arguments = MODULES[name]()
    module = module.double().eval()
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.5)
    expected = module(*arguments)  # with gradients, so that torch's fused path does not zero the padded places
    whole, factored = analogbnn.to_bayesian(module, std=0), analogbnn.to_bayesian(module, std=0, rank=1 - 1e-12)
    chips = [analogbnn.deploy(each, MTJ, IDEAL) for each in (module, whole, factored)]
    analogbnn.save_chip(chips[2], tmp_path / "chip.h5")
    with torch.no_grad():
        for network in (whole, factored, *chips, analogbnn.load_chip(tmp_path / "chip.h5", module)):
            torch.testing.assert_close(network(*arguments), expected)
        assert all(array.readout.reads for chip in chips for array in find(chip, Array))
        noisy = analogbnn.to_bayesian(module)
        assert not torch.allclose(flat(noisy(*arguments)), flat(noisy(*arguments)))
    assert set(analogbnn.placement(chips[0]).values()) == {"analog"}
    flat(noisy(*arguments)).square().sum().backward()
    assert all(value.grad.abs().sum() > 0 for key, value in noisy.named_parameters() if key.endswith("log_std"))


@pytest.mark.parametrize(
    "hardware", [IDEAL, Hardware(rows=5, mapping="offset", device_limits=False, output_noise=None)]
)
def test_each_token_draws_its_own_noise_of_the_devices_shape(hardware):
    table, device = nn.Embedding(12, 3), devices.load("lognormal:0.5")
    tokens = torch.tensor([[7, 7]]).expand(20_000, 2)
    chip = analogbnn.deploy(analogbnn.to_bayesian(table, std=0.5), device, hardware, tokens[:1] * 0)
    noise = ((chip(tokens) - table.weight[7]) / 0.5).flatten(1).detach()
    assert (noise.T @ noise / len(noise) - torch.eye(6)).abs().max() < 0.1
    assert noise.median() == pytest.approx(device.shape.ppf(0.5), abs=0.02)
    assert prediction_cost(chip, tokens[:1], samples=1).adc_conversions == 2 * 3


def test_an_embedding_tied_to_the_head_is_one_posterior():
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
    model[1].weight, tokens = model[0].weight, torch.arange(9)
    assert analogbnn.kl(analogbnn.to_bayesian(model)) == analogbnn.kl(analogbnn.to_bayesian(model[1]))
    factored = analogbnn.to_bayesian(model, std=0, rank=4)
    assert sum(p.numel() for p in factored.parameters()) == 2 * 4 * (9 + 4)
    torch.testing.assert_close(analogbnn.deploy(factored, MTJ, IDEAL)(tokens), model(tokens), atol=1e-4, rtol=1e-4)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.lstm = nn.Embedding(9, 4), nn.LSTM(4, 4, batch_first=True)
        self.mix, self.head = nn.Bilinear(4, 4, 4), nn.Linear(4, 2)

    def forward(self, tokens):
        y = self.lstm(self.words(tokens))[0]
        return self.head(self.mix(y, y))


def test_a_bare_weight_matrix_is_listed_by_its_own_name():
    model = nn.Sequential(nn.Linear(2, 2))
    model.query = nn.Parameter(torch.ones(2, 2))
    with pytest.warns(UserWarning, match=r"stay deterministic: query \(Parameter\)$"):
        analogbnn.to_bayesian(model)


def test_the_user_chooses_the_layers_and_the_rest_is_listed(tmp_path):
    model, tokens = Tagger(), torch.randint(9, (2, 3))
    with pytest.warns(UserWarning, match=r"stay deterministic: words \(Embedding\), mix \(Bilinear\)$"):
        bnn = analogbnn.to_bayesian(model, layers=["ls*", nn.Linear])
    with pytest.warns(UserWarning, match="stay digital: lstm.hh_l0, head, mix$"):
        chip = analogbnn.deploy(bnn, MTJ, IDEAL, layers=["words", "lstm.ih_l0"])
    assert analogbnn.placement(chip) == {
        **dict.fromkeys(("words", "lstm.ih_l0"), "analog"),
        **dict.fromkeys(("lstm.hh_l0", "head"), "digital, Bayesian"),
        "mix": "digital, deterministic",
    }
    analogbnn.save_chip(chip, tmp_path / "chip.h5")
    expected = copy.deepcopy(chip)(tokens)
    for parameter in bnn.parameters():
        parameter.data.zero_()
    assert torch.equal(chip(tokens), expected)
    assert torch.equal(analogbnn.load_chip(tmp_path / "chip.h5", Tagger())(tokens), expected)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    ("model", "layers", "cause"),
    [
        (Tagger(), "mix", r"layer 'mix' \(Bilinear\) is not supported"),
        (Tagger(), ["head", "haed"], "unknown layer 'haed'.*'head'"),
        (Tagger(), 3, "layers must be"),
        (nn.Sequential(Doubled(2, 2)), None, r"0 \(Doubled\)"),
        (nn.Sequential(nn.Embedding(3, 2, max_norm=1)), "0", r"'0' \(Embedding\)"),
        (nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))), None, "no layer"),
        (nn.TransformerEncoderLayer(4, 2), "self_attn.out_proj", "'self_attn.out_proj'.*not supported by itself"),
    ],
)
def test_an_unsupported_layer_is_named(model, layers, cause):
    with pytest.raises(ValueError, match=cause):
        analogbnn.to_bayesian(model, layers=layers)


def test_a_weight_that_is_read_directly_is_the_mean_with_a_warning():
    layer = nn.ConvTranspose1d(4, 6, 3, groups=2)
    for network in (analogbnn.deploy(layer, MTJ, IDEAL), analogbnn.to_bayesian(layer, rank=2)):
        with pytest.warns(UserWarning, match="read directly"):
            torch.testing.assert_close(network.weight + 0, layer.weight)


def test_a_held_draw_is_shared_by_an_inputs_steps_and_by_no_other_input():
    bnn, x = analogbnn.to_bayesian(nn.Linear(2, 1), std=0.5), torch.ones(3000, 2, 2)
    with torch.no_grad():
        held, fresh = analogbnn.held(bnn)(x)[..., 0], bnn(x)[..., 0]
    assert torch.equal(held[:, 0], held[:, 1]) and abs(np.corrcoef(fresh.T)[0, 1]) < 0.08
    assert held[:, 0].var() == pytest.approx(0.5, rel=0.1)


def test_correlated_reads_of_a_sequence_do_not_depend_on_the_batch():
    model = nn.Sequential(nn.Embedding(9, 4), nn.GRU(4, 3, 2, batch_first=True, bidirectional=True))
    hardware, tokens = IDEAL.replace(read_interval=1.0, correlation_time=5.0), torch.randint(9, (3, 4))
    chip, twin = (analogbnn.deploy(analogbnn.to_bayesian(model), MTJ, hardware) for _ in range(2))
    torch.testing.assert_close(chip(tokens)[0], torch.cat([twin(row[None])[0] for row in tokens]))


@pytest.mark.parametrize(
    ("name", "arguments", "size"),
    [
        ("LinearReparameterization", (3, 2), (3,)),
        ("LinearFlipout", (3, 2), (3,)),
        ("Conv2dReparameterization", (2, 4, 2, 2, 1, 1, 2), (2, 3, 3)),
        ("Conv1dFlipout", (2, 3, 2), (2, 3)),
        ("ConvTranspose2dReparameterization", (2, 3, 2, 2), (2, 2, 2)),
    ],
)
def test_a_layer_of_bayesian_torch_keeps_its_means_and_variances(name, arguments, size):
    with warnings.catch_warnings(action="ignore"):
        layers = pytest.importorskip("bayesian_torch.layers", reason="bayesian-torch is not installed")
    theirs, x, count = getattr(layers, name)(*arguments), torch.randn(1, *size), 1500
    theirs.rho_bias.data.fill_(-2.0)
    with torch.no_grad():
        expected = torch.cat([theirs(x)[0] for _ in range(count)])
        found, _ = analogbnn.deploy(theirs, MTJ, IDEAL)(x.expand(20_000, *size))
    assert ((found.mean(0) - expected.mean(0)) / expected.std(0)).abs().max() < 4.5 / count**0.5
    assert (found.std(0) / expected.std(0) - 1).abs().max() < 4.5 / (2 * count) ** 0.5


def test_a_network_that_bayesian_torch_converted_deploys():
    with warnings.catch_warnings(action="ignore"):
        conversion = pytest.importorskip("bayesian_torch.models.dnn_to_bnn", reason="bayesian-torch is not installed")
    model, x = nn.Sequential(nn.Linear(3, 4), nn.LSTM(4, 2)), torch.randn(2, 5, 3)
    settings = {"prior_mu": 0, "prior_sigma": 1, "posterior_mu_init": 0, "posterior_rho_init": -30}
    conversion.dnn_to_bnn(model, settings | {"type": "Reparameterization", "moped_enable": False, "moped_delta": 0})
    chip = analogbnn.deploy(model, MTJ, IDEAL)
    assert len(find(chip, Array)) == 3
    torch.testing.assert_close(chip(x), model(x))


class Curious(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(3, 3), nn.Linear(3, 2, bias=False)
        self.head.temperature, self.head.boost = 2.0, nn.Parameter(torch.tensor(3.0))

    def forward(self, x):
        x = x.to(next(self.head.parameters())) + self.gru.bias_hh_l0[: self.gru.input_size]
        return self.head(input=self.gru(input=x, hx=None)[0]) * self.head.boost / self.head.temperature


def test_a_forward_may_ask_its_layers_what_it_asked_before():
    model, x = Curious(), torch.randn(4, 2, 3)
    model.gru.requires_grad_(False)
    bnn = analogbnn.to_bayesian(model, std=0, rank={"head": 2, "*": 3})
    for network in (bnn, analogbnn.deploy(bnn, MTJ, IDEAL)):
        torch.testing.assert_close(network(x), model(x))
    assert not any(value.requires_grad for name, value in bnn.gru.named_parameters() if name.endswith("mean"))


def test_a_forward_that_checks_classes_is_warned_of():
    class Choosy(nn.Sequential):
        def forward(self, x):
            return self[0](x).relu() if isinstance(self[0], nn.Linear) else x

    with pytest.warns(UserWarning, match="seems to check for the class Linear"):
        analogbnn.to_bayesian(Choosy(nn.Linear(2, 2)))


def test_a_reference_that_draws_once_a_batch_is_sampled_by_runs():
    with warnings.catch_warnings(action="ignore"):
        layers = pytest.importorskip("bayesian_torch.layers", reason="bayesian-torch is not installed")
    theirs = layers.LinearReparameterization(20, 4)
    found = analogbnn.compare(theirs, analogbnn.deploy(theirs, MTJ, IDEAL), torch.randn(30, 20), samples=60).outputs
    assert found.low < 0 < found.high < 0.02
