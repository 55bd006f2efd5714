"""A study's scores, decisions and cost are those of one prediction, and its verdicts do not flatter it."""

import functools
import warnings

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, SequentialSampler, TensorDataset

import analogbnn
import devices
from analogbnn.tasks.vocabulary import likeliest_of_mean
from crossbar import Hardware

CLASSES, WORDS = analogbnn.Classification(), analogbnn.LanguageModelling()
QUICK = {"engine": "gaussian", "samples": 32, "inputs": 40, "optimise": False}
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@functools.cache
def digits():
    """A deterministic network, which the first 1,000 trained."""
    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    x, y = torch.tensor(pixels[order] / 16).float(), torch.tensor(labels[order])
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(150):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[:1000]), y[:1000]).backward()
        optimiser.step()
    return model, x, y


class Net(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, *arguments, **keywords):
        return self.function(self, *arguments, **keywords)


def cost_of(model, x, **options):
    return analogbnn.study(model, x, **QUICK | {"samples": 4} | options).analog.cost


@pytest.mark.parametrize("samples", [None, 2, 10, 25])
def test_the_accuracy_is_that_of_a_chip_at_the_samples_that_are_priced(samples):
    (model, x, y), hardware = digits(), Hardware(output_noise=0.6, cost={"samples": samples})
    result = analogbnn.study(model, x[1000:], y[1000:], "mtj", hardware, x[:1000], **QUICK)
    chip = analogbnn.deploy(model, devices.load("mtj"), hardware, x[:1000], engine="gaussian")

    def accuracies(reads):
        picks = [sum(chip(x[1000:]).softmax(1) for _ in range(reads)).argmax(1) for _ in range(12)]
        return (torch.stack(picks) == y[1000:]).float().mean(1)

    real, wrong = accuracies(samples or 1), accuracies(1 if samples else 10)
    assert result.analog.cost.samples == (samples or 1)
    assert abs(result.analog.scores["accuracy"] - real.mean()) < 4 * real.std() < abs(wrong.mean() - real.mean())
    assert f"{samples or 1} sample" in repr(result)
    assert result.analog.cost.digital_macs == 64 * 32 + 32 * 10  # software needs one pass, however often a chip reads


def test_samples_changes_no_score_and_no_cost():
    bnn, x = analogbnn.to_bayesian(nn.Linear(6, 3)), torch.randn(60, 6)
    few, many = (analogbnn.study(bnn, x, x[:, :3].argmax(1), **QUICK | {"samples": n}).analog for n in (3, 40))
    assert (few.scores, few.cost) == (many.scores, many.cost) and few.cost.samples == 10


def test_noise_that_changes_decisions_counts_in_full_without_labels():
    model, x, _ = digits()
    chip = analogbnn.deploy(model, devices.load("mtj"), Hardware(output_noise=0.4), x[:1000])
    changed = torch.stack([chip(x[1000:]).argmax(1) != model(x[1000:]).argmax(1) for _ in range(20)]).float().mean()
    found = analogbnn.compare(model, chip, x[1000:], 20, CLASSES).decisions
    assert found.distance == pytest.approx(float(changed), rel=0.15) and found.verdict == "different"


@pytest.mark.parametrize("samples", [1, 4])
def test_a_regressions_shift_is_the_squared_error_of_one_prediction(samples):
    model, x = nn.Linear(4, 2), torch.randn(200, 4)
    nn.init.zeros_(model.weight.data[1:])
    chip = analogbnn.deploy(
        model, devices.load("gaussian"), Hardware.ideal(output_noise=0.2, cost={"samples": samples}), x
    )
    noise = nn.functional.softplus(model.bias[1]) + 0.001
    wanted = (chip(x.repeat(50, 1)) - model(x.repeat(50, 1)))[:, 0].var() / samples / noise**2
    found = analogbnn.compare(model, chip, x, 100, analogbnn.Regression()).decisions
    assert found.distance == pytest.approx(wanted.item(), rel=0.09)


def test_every_task_scores_a_prediction_of_one_sample():
    bnn, x = analogbnn.to_bayesian(nn.Linear(4, 2)), torch.randn(40, 4)
    result = analogbnn.study(bnn, x, x[:, 0], hardware=Hardware(cost={"samples": 1}), shifted=3 * x, **QUICK)
    assert np.isfinite([*result.analog.scores.values()]).all() and result.analog.scores["epistemic_std"] == 0
    assert result.summary["shifted"]["uncertainty_kept"] is None


def test_the_cost_is_the_mean_over_inputs_of_any_length_in_any_order():
    model = Net(lambda self, x: self.layer(x).mean(1), layer=nn.Linear(8, 8))
    batches = [torch.randn(6, 2, 8), torch.randn(2, 100, 8)]
    first, second = (cost_of(model, DataLoader(each, batch_size=None)) for each in (batches, batches[::-1]))
    assert first == second and first.digital_macs == 64 * (6 * 2 + 2 * 100) / 8


def test_padding_and_a_shared_position_embedding_cost_what_they_do_for_one_input():
    def forward(self, input_ids, attention_mask):
        vectors = self.words(input_ids) + self.places(torch.arange(input_ids.shape[1]))
        return self.head((self.mix(vectors) * attention_mask[..., None]).sum(1))

    model = Net(
        forward, words=nn.Embedding(9, 4), places=nn.Embedding(12, 4), mix=nn.Linear(4, 4), head=nn.Linear(4, 2)
    )

    def macs_of(mask):
        others = {"input_ids": 2 * mask, "attention_mask": mask}
        return cost_of(model, {"input_ids": mask, "attention_mask": mask}, calibration=others).digital_macs

    lengths = torch.tensor([2, 3, 6, 5, 4, 4])
    for width in (6, 12):
        mask = (torch.arange(width) < lengths[:, None]).long()
        assert macs_of(mask) == 4 * (4 + 4 + 16) + 8
    lengths = torch.arange(120) // 10 + 1  # most of these batches are not run, and each has its own padding
    mask = (torch.arange(12) < lengths[:, None]).long()
    assert macs_of(mask) == pytest.approx(6.5 * (4 + 4 + 16) + 8)


def test_routed_experts_cost_by_how_often_each_is_used():
    def forward(self, x):
        y, side = x.new_zeros(len(x), 3), x[:, 0] > 0
        for rows, expert in ((~side, self.small), (side, self.large)):
            if rows.any():
                y[rows] = expert(x[rows])
        return y

    model = Net(forward, small=nn.Linear(4, 3), large=nn.Sequential(nn.Linear(4, 100), nn.Linear(100, 3)))
    x = torch.rand(20, 4) * torch.tensor([1] * 5 + [-1] * 15)[:, None]
    assert {cost_of(model, each, calibration=0.9 * x).digital_macs for each in (x, x.flip(0))} == {
        (5 * 700 + 15 * 12) / 20
    }


class Subclass(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    ("first", "macs"),
    [
        (lambda: nn.Linear(8, 8), 5 * 64),
        (lambda: Subclass(8, 8), 5 * 64),
        (lambda: nn.Conv1d(5, 5, 3, padding=1), 8 * 75),
        (lambda: Net(lambda self, x: self.lstm(x)[0], lstm=nn.LSTM(8, 8, batch_first=True)), 5 * 2 * 4 * 64),
    ],
)
def test_layers_that_stay_digital_are_in_the_cost(first, macs):
    model, x = nn.Sequential(first(), nn.Flatten(), nn.Linear(40, 3)), torch.randn(16, 5, 8)
    cost, head = cost_of(model, x, layers="2"), cost_of(model[1:], x)
    assert (cost.digital_layer_macs, cost.analog_share) == (macs, pytest.approx(120 / (120 + macs)))
    assert cost.energy - head.energy > cost.digital_layer_energy > macs * Hardware().cost.digital_mac_energy


def test_a_digital_weight_that_cannot_be_counted_is_named():
    model = Net(lambda self, x: self.head(x @ self.matrix), head=nn.Linear(6, 3))
    model.matrix = nn.Parameter(torch.eye(6))
    found = analogbnn.study(model, torch.randn(16, 6), **QUICK).summary["warnings"]
    assert any("cost leaves out" in each and "matrix" in each for each in found)


@pytest.mark.parametrize(
    ("correlation_time", "samples", "samples_well"), [(1e4, 10, False), (1e4, 2, False), (0.2, 10, True)]
)
def test_frozen_noise_is_no_sampler(correlation_time, samples, samples_well, tmp_path):
    bnn, x = analogbnn.to_bayesian(nn.Linear(6, 3), std=0.1), torch.randn(100, 6)
    hardware = Hardware.ideal(correlation_time=correlation_time, read_interval=1, cost={"samples": samples})
    result = analogbnn.study(bnn, x, x[:, :3].argmax(1), "gaussian", hardware, samples=40, optimise=False)
    found, report = result.analog.comparison, analogbnn.write_report(result, tmp_path).read_text()
    assert {found.outputs.failed, found.predictive.failed} == {"correlated reads"} or samples_well
    assert ("Reads are correlated" in repr(result)) == ("Reads are correlated" in report) == (not samples_well)
    assert found.uncertainty_kept == pytest.approx(float(samples_well), abs=0.1)


def test_solve_confirms_no_chip_whose_noise_is_frozen():
    bnn, x = analogbnn.to_bayesian(nn.Linear(6, 3), std=0.1), torch.randn(120, 6)
    hardware = Hardware(adc_bits=10, dac_bits=10, output_noise=None, correlation_time=1e-3, read_interval=1e-7)
    keep = "adc_bits,dac_bits,slices,tiles,input_scaling,copies"
    found = analogbnn.solve(bnn, x[:60], None, "ecram", hardware, x, keep=keep, samples=32)
    assert found.hardware is None and next(iter(found.causes)) == "correlated reads"


@pytest.mark.slow
def test_a_design_for_decisions_keeps_them_at_its_own_samples():
    model, x, y = digits()
    options = {"level": "decisions", "keep": "tiles", "engine": "gaussian"}
    found = analogbnn.solve(model, x[1000:], y[1000:], "mtj", Hardware(output_noise=0.29), x[:1000], **options)
    chip = analogbnn.deploy(model, devices.load("mtj"), found.hardware, x[:1000], engine="gaussian", optimise=True)
    picks = [sum(chip(x[1000:]).softmax(1) for _ in range(found.cost.samples)).argmax(1) for _ in range(10)]
    accuracy, software = ((each == y[1000:]).float().mean() for each in (torch.stack(picks), model(x[1000:]).argmax(1)))
    assert found.cost.samples == found.hardware.cost.samples and software - accuracy < 0.02


@pytest.mark.parametrize("sharpness", [1, 6])
def test_a_language_models_distance_is_that_over_its_whole_vocabulary(sharpness):
    model, tokens = nn.Sequential(nn.Embedding(3000, 16), nn.Linear(16, 3000)), torch.randint(3000, (24, 9))
    model[1].weight.data *= sharpness
    chip = analogbnn.deploy(model, devices.load("mtj"), Hardware.ideal(levels=6), layers=["1"])
    true = (model(tokens).softmax(2) - chip(tokens).softmax(2))[:, :-1].abs().sum(2).mean().item() / 2
    found = analogbnn.compare(model, chip, tokens, 4, WORDS).predictive
    assert 0.95 * true < found.distance < 1.15 * true and found.verdict == "different"


def test_mass_that_moves_to_an_impossible_token_is_seen():
    def language_model(share):
        probabilities = torch.full((2000,), 1e-12).index_fill(0, torch.arange(50), (1 - share) / 50)
        probabilities[-1] += share
        return Net(lambda self, tokens: probabilities.log().expand(*tokens.shape, -1))

    found = analogbnn.compare(language_model(0), language_model(0.02), torch.randint(50, (10, 5)), 4, WORDS)
    assert found.predictive.distance == pytest.approx(0.02, rel=0.05)


def test_a_language_models_decision_is_by_its_mean_probabilities():
    probabilities = torch.randn(5, 6, 7, 12).softmax(3)
    top = probabilities.topk(12)
    tokens, confidence = likeliest_of_mean(top.indices.float().numpy(), top.values.numpy(), samples=3)
    wanted = probabilities.unflatten(1, (2, 3)).mean(2).max(3)
    np.testing.assert_array_equal(tokens, wanted.indices)
    np.testing.assert_allclose(confidence, wanted.values, rtol=1e-5)


@pytest.mark.parametrize(("factor", "is_lost"), [(1, False), (10, True)])
def test_the_headline_says_when_uncertainty_is_lost_on_shifted_inputs(factor, is_lost, tmp_path):
    bnn, x = analogbnn.to_bayesian(nn.Linear(8, 1), std=0.2), torch.randn(400, 8)
    y = bnn(x).detach()
    hardware = Hardware(output_noise=None)
    result = analogbnn.study(bnn, x[:200], y[:200], "ecram", hardware, x, shifted=factor * x[200:], **QUICK)
    kept, report = result.summary["shifted"]["uncertainty_kept"], analogbnn.write_report(result, tmp_path).read_text()
    assert kept < 0.4 if is_lost else kept == pytest.approx(1, abs=0.2)
    assert ("On shifted inputs the chip keeps only" in result.title) == ("chip keeps only" in report) == is_lost


@pytest.mark.parametrize("unit", [1e5, -1e9, 1e-6])
def test_no_check_follows_a_targets_unit(unit):
    x, errors, model = torch.randn(200, 6), torch.randn(200, 2), nn.Linear(6, 2, bias=False)
    hardware = Hardware.ideal(column_scaling=True, levels=8)

    def checks(unit):
        scaled = nn.Sequential(model, Net(lambda self, y: (y + 3) * torch.tensor([unit, 1.0])))
        y = scaled(x).detach() + errors * torch.tensor([0.5 * unit, 0.01])
        return analogbnn.study(scaled, x, y, hardware=hardware, **QUICK).checks.loc["chip without limits", "value"]

    np.testing.assert_allclose(checks(unit), checks(1.0), rtol=0.01)


@pytest.mark.parametrize("task", [CLASSES, None])
def test_a_nearly_constant_position_does_not_inflate_the_distance(task):
    model, x = nn.Linear(16, 5), torch.randn(300, 8, 16)
    x[:, 0] = x[0, 0] + 1e-4 * x[:, 0]
    for bits, verdict in ((12, "equivalent"), (4, "different")):
        chip = analogbnn.deploy(model, devices.load("gaussian"), Hardware.ideal(adc_bits=bits, dac_bits=bits), x)
        assert analogbnn.compare(model, chip, x, 4, task).outputs.verdict == verdict


def test_nor_does_a_noise_level_that_is_nearly_constant_or_a_position_without_noise():
    model, x, hardware = nn.Linear(16, 2), torch.randn(300, 16), Hardware.ideal(adc_bits=12, dac_bits=12)
    model.weight.data[1] *= 1e-4
    chip = analogbnn.deploy(model, devices.load("gaussian"), hardware, x)
    assert analogbnn.compare(model, chip, x, 4, analogbnn.Regression()).outputs.verdict == "equivalent"
    bnn, tokens = (
        analogbnn.to_bayesian(nn.Linear(16, 3)),
        torch.randn(200, 4, 16) * torch.tensor([1e-4, 1, 1, 1])[:, None],
    )
    chip = analogbnn.deploy(bnn, devices.load("gaussian"), hardware, tokens)
    assert analogbnn.compare(bnn, chip, tokens, 100, CLASSES).outputs.verdict == "equivalent"


def test_the_width_of_a_laplace_posterior_is_steady_and_costs_no_accuracy():
    model, x, y = digits()
    networks = [analogbnn.laplace(model, x[1000:1400], y[1000:1400], seed=seed) for seed in range(6)]
    stds = [analogbnn.posterior(each)["2.weight"][1].mean() for each in networks]
    assert max(stds) / min(stds) < 1.3
    with torch.no_grad():
        draws, plain = torch.stack([networks[0](x[1400:]) for _ in range(100)]), model(x[1400:])
    rise = nn.functional.cross_entropy(draws.flatten(0, 1), y[1400:].repeat(100)) - nn.functional.cross_entropy(
        plain, y[1400:]
    )
    assert 0.02 < rise < 0.1
    assert (draws.softmax(2).mean(0).argmax(1) != plain.argmax(1)).float().mean() < 0.01


@pytest.mark.parametrize(
    "options",
    [
        {"batch_sampler": BatchSampler(RandomSampler(range(40)), 8, False)},
        {"sampler": BatchSampler(RandomSampler(range(40)), 8, False), "batch_size": None},
        {"batch_sampler": [[*range(20, 40)], [*range(20)]]},
        {"sampler": range(39, -1, -1)},
    ],
)
def test_a_loader_that_reorders_is_refused_beside_y_and_keeps_its_own_labels(options):
    model, x, y = digits()
    with pytest.raises(ValueError, match=r"let it yield \(inputs, targets\)"):
        analogbnn.study(model, DataLoader(x[:40], **options), y[:40], **QUICK)
    loader = DataLoader(TensorDataset(x[:40], y[:40]), **options)
    assert analogbnn.study(model, loader, ideal=True, **QUICK).software.scores["accuracy"] > 0.95


def test_a_batch_sampler_in_order_goes_with_y():
    model, x, y = digits()
    loader = DataLoader(x[:40], batch_sampler=BatchSampler(SequentialSampler(range(40)), 8, False))
    assert analogbnn.study(model, loader, y[:40], ideal=True, **QUICK).software.scores["accuracy"] > 0.95


@pytest.mark.parametrize("target", [torch.tensor([1]), torch.tensor([[0.5, 0.2, 0.1]])])
def test_one_labelled_example_gets_a_message(target):
    with pytest.raises(ValueError, match="at least 2 labelled examples"):
        analogbnn.study(nn.Linear(4, 3), torch.randn(1, 4), target, **QUICK)


def test_the_clipping_warning_comes_once_with_its_final_count():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 3)), torch.randn(300, 8)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = analogbnn.study(model, 4 * x, calibration=x, **QUICK)
    (said,) = [str(each.message) for each in caught if "clip" in str(each.message)]
    assert f"{result.analog.layers['0'].dac_clipped:.0%} of" in said and "the DAC of 0" in said
