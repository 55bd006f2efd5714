"""Training on the chip."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.datasets import load_digits
from torch import nn

import analogbnn
import devices
from analogbnn.nn.examples import Examples
from analogbnn.training.on_chip import runs
from crossbar import Hardware
from crossbar.programming.spec import specify
from crossbar.pulsed.pulsed_array import PulsedArray

IMAGES, LABELS = load_digits(return_X_y=True)
ORDER = torch.randperm(len(LABELS), generator=torch.Generator().manual_seed(0))
X, Y = torch.tensor(IMAGES / 16).float()[ORDER], torch.tensor(LABELS)[ORDER]
EVEN = devices.load("ramp:1000,10,0,0,0")
ALGORITHMS = ["sgd", "tiki-taka", "ttv2", "agad", "mixed-precision", "langevin"]


def soft_bounds(states=40, noise=0.3, spread=0.3):
    """As aihwkit's SoftBoundsReferenceDevice, whose dw_min is 2 / states."""
    step = 20e-6 / states
    up, down = (
        {"mean": {"conductance": (5e-6, 25e-6), "values": values}, "std": noise * step}
        for values in ((2 * step, 0), (0, -2 * step))
    )
    reach = {"minimum": 5e-6, "maximum": 25e-6}
    return devices.Device(name="soft", conductance=reach, pulses={"up": up, "down": down, "spread": spread})


def array(card, rows=40, columns=50):
    return PulsedArray(torch.zeros(rows, columns), 2.0, specify(card, Hardware.ideal()), 0, "exact")


def mlp(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10))


def train(network, optimiser, batches):
    for batch in batches:
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(X[batch]), Y[batch]).backward()
        optimiser.step()


def accuracy(network):
    return float((network(X[1437:]).argmax(1) == Y[1437:]).float().mean())


def test_pulse_trains_add_the_outer_product_on_average():
    torch.manual_seed(0)
    cells, x, d = array(EVEN), torch.randn(1, 40), torch.randn(1, 50)
    before, rate = cells.weights, 3e-4
    cells.add_products(x.repeat(200, 1), d.repeat(200, 1), rate)
    moved, wanted = cells.weights - before, 200 * rate * x.T @ d
    assert float((moved * wanted).sum() / wanted.square().sum()) == pytest.approx(1, abs=0.03)
    assert (moved - wanted).std() < 0.2 * wanted.std() and (moved * wanted >= 0).all()
    assert int(cells.counts[1]) == pytest.approx(float(moved.abs().sum()) / 0.002, rel=1e-3)


def test_pulses_follow_the_cards_response_with_its_noise_and_spread():
    def after(pulses, **flaws):
        cells = array(soft_bounds(**flaws))
        before = cells.shares.clone()
        cells.add_pulses(torch.full((40, 50), float(pulses)))
        return before, cells.shares

    before, now = after(-20, noise=0, spread=0)
    torch.testing.assert_close(now, before * 0.95**20)
    before, now = after(1, spread=0)
    assert float((now - before - 0.05 * (1 - before)).std()) == pytest.approx(0.3 / 40, rel=0.06)
    before, now = after(1, noise=0)
    assert float(((now - before) / (1 - before)).log().std()) == pytest.approx(0.3, rel=0.06)


def test_both_reads_see_the_pulses_and_have_the_circuits_noise():
    cells = PulsedArray(torch.zeros(40, 50), 2.0, specify(EVEN, Hardware(input_scaling="per-read")), 0, "exact")
    cells(torch.ones(1, 40)), cells.backward(torch.ones(1, 50))
    cells.add_pulses(torch.randint(-200, 200, (40, 50), generator=torch.Generator().manual_seed(0)).float())
    for read, weights in ((cells, cells.weights), (cells.backward, cells.weights.T)):
        error = read(torch.eye(len(weights))) - weights
        assert float(error.std()) == pytest.approx(2 * (0.1**2 + (10 / 127) ** 2 / 12) ** 0.5, rel=0.06)


@pytest.mark.parametrize(
    ("layer", "size"),
    [
        (lambda: nn.Conv2d(4, 6, 3, 2, 1, groups=2), (5, 4, 6, 6)),
        (lambda: nn.ConvTranspose1d(4, 3, 3, 2), (5, 4, 6)),
        (lambda: nn.Linear(7, 3), (5, 2, 7)),
    ],
)
def test_on_a_perfect_device_a_step_is_torchs(layer, size):
    torch.manual_seed(0)
    plain, x = nn.Sequential(layer(), nn.Tanh()), torch.randn(size, requires_grad=True)
    pulsed = analogbnn.to_pulsed(plain, "ramp:100000,10,0,0,0", Hardware.ideal())
    optimisers = torch.optim.SGD(plain.parameters(), 0.1), analogbnn.PulsedSGD(pulsed, 0.1, "mixed-precision")
    gradients = []
    for network, optimiser in zip((plain, pulsed), optimisers, strict=True):
        x.grad = None
        network(x).square().mean().backward()
        optimiser.step()
        gradients.append(x.grad)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)
    torch.testing.assert_close(pulsed(x), plain(x), atol=1e-3, rtol=0)


def accuracies(card, algorithm, seeds, rate=0.1, epochs=10):
    for seed in range(seeds):
        network = analogbnn.to_pulsed(mlp(seed), card, seed=seed)
        batches = [batch for _ in range(epochs) for batch in torch.randperm(1437).split(10)]
        train(network, analogbnn.PulsedSGD(network, rate, algorithm), batches)
        yield 100 * accuracy(network)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "of_aihwkit", "its_error"),
    [
        ("sgd", 74.2, 1.5),
        ("tiki-taka", 93.6, 0.2),
        ("ttv2", 93.1, 0.4),
        ("agad", 92.3, 0.6),
        ("mixed-precision", 95.8, 0.2),
    ],
)
def test_each_algorithm_learns_as_it_does_in_aihwkit(algorithm, of_aihwkit, its_error):
    """The C++ tile's means over 10 seeds and their standard errors, by scripts/pulsed_peer.py."""
    ours = [*accuracies(soft_bounds(), algorithm, seeds=6)]
    assert abs(np.mean(ours) - of_aihwkit) < 1.5 + 2 * np.hypot(stats.sem(ours), its_error)


@pytest.mark.slow
def test_neurosims_best_device_trains_as_well_here_and_its_most_asymmetric_one_worst():
    """Its MLP benchmark, on MNIST, gives EpiRAM 92%, Ag:a-Si 72% and PCMO 33%."""
    cards = {"64,50,0.5,-0.5,2%": 0.1, "97,12.5,2.4,-4.88,3.5%": 0.03, "50,6.84,3.68,-6.76,1%": 0.03}  # the best rates
    epiram, silver, pcmo = (
        np.mean([*accuracies(devices.load(f"ramp:{card}"), "sgd", 6, rate, epochs=5)]) for card, rate in cards.items()
    )
    assert epiram == pytest.approx(92, abs=4) and epiram > silver + 10 and silver > pcmo


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_run_goes_on_from_its_state_dicts_as_if_it_had_not_stopped(algorithm):
    def start(seed):
        network = analogbnn.to_pulsed(mlp(), soft_bounds(), seed=seed)
        optimiser = analogbnn.PulsedSGD(network, 0.1, algorithm, temperature=1e-3)
        return network, optimiser, torch.optim.lr_scheduler.StepLR(optimiser, 1, 0.5)

    batches, first, second = torch.arange(200).split(10), start(0), start(1)
    train(*first[:2], batches[:10])
    first[2].step()
    for stopped, resumed in zip(first, second, strict=True):
        resumed.load_state_dict(copy.deepcopy(stopped.state_dict()))
    for network, optimiser, _ in (first, second):
        train(network, optimiser, batches[10:])
    assert second[1].param_groups[0]["lr"] == 0.05 and torch.equal(first[0](X[:5]), second[0](X[:5]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_langevin_by_pulses_samples_a_linear_regressions_exact_posterior(seed):
    """Sixteen chains run side by side, as the outputs of one layer."""
    torch.manual_seed(seed)
    x = torch.randn(60, 8)
    y, precision = x @ (0.3 * torch.randn(8)) + 0.8 * torch.randn(60), x.T @ x / 0.64 + torch.eye(8)
    mean, std = torch.linalg.solve(precision, x.T @ y / 0.64), precision.inverse().diag().sqrt()
    network = analogbnn.to_pulsed(nn.Linear(8, 16, bias=False), soft_bounds(100), seed=seed)
    optimiser, draws = analogbnn.PulsedSGD(network, 5e-4, "langevin"), []
    for _ in range(6000):
        optimiser.zero_grad()
        prior = sum(each.square().sum() for each in network.parameters()) / 2
        ((network(x) - y[:, None]).square().sum() / 2 / 0.64 + prior).backward()
        optimiser.step()
        draws.append(network.map.weight[0].detach().clone())
    draws = torch.stack(draws[1500:])
    errors, ratios = (draws.mean(0) - mean[:, None]) / std[:, None], draws.std(0) / std[:, None]
    assert errors.square().mean().sqrt() < 0.15 and (ratios - 1).square().mean().sqrt() < 0.15


class Chain(nn.Module):
    """Gives each input the logits of one of the recorded states, at random."""

    def __init__(self, logits):
        super().__init__()
        self.logits = torch.stack(logits)

    def forward(self, numbers):
        return self.logits[torch.randint(len(self.logits), (len(numbers),)), numbers[:, 0]]


@pytest.mark.slow
def test_on_digits_the_chips_chain_has_the_decisions_and_the_spread_of_the_same_chain_in_software():
    """Of a softmax regression, whose chains mix. The chip's logits are its own noisy reads."""
    torch.manual_seed(0)
    rate, model = 4e-4, nn.Linear(64, 10, bias=False)

    def loss(network):
        prior = sum(each.square().sum() for each in network.parameters()) / 2 / 0.2**2
        return nn.functional.cross_entropy(network(X[:500]), Y[:500], reduction="sum") + prior

    def chain(network, optimiser, noise):
        logits = []
        for step in range(12_000):
            optimiser.zero_grad()
            loss(network).backward()
            optimiser.step()
            if noise:
                network.weight.data += noise * torch.randn(10, 64)
            if step >= 1000 and step % 20 == 0:
                logits.append(network(X[1437:]).detach())
        return Chain(logits)

    software = chain(model, torch.optim.SGD(model.parameters(), rate), (2 * rate) ** 0.5)
    again = chain(model, torch.optim.SGD(model.parameters(), rate), (2 * rate) ** 0.5)
    network = analogbnn.to_pulsed(model, soft_bounds(100), Hardware(output_noise=0.02))
    chip = chain(network, analogbnn.PulsedSGD(network, rate, "langevin"), 0)
    found, by_chance = (
        analogbnn.compare(software, other, torch.arange(360)[:, None], 100, analogbnn.Classification())
        for other in (chip, again)
    )
    assert found.decisions.verdict == "equivalent"
    assert found.predictive.distance < by_chance.predictive.distance + 0.025
    assert 0.8 < found.uncertainty_kept < 1.4


def test_a_trained_chip_is_saved_aged_studied_and_exported(tmp_path):
    card = EVEN.replace(drift={"exponent": 0.05})
    network = analogbnn.to_pulsed(mlp(), card, Hardware(drift_compensation=False))
    train(network, analogbnn.PulsedSGD(network, 0.3, "mixed-precision"), torch.arange(1437).repeat(2).split(10))
    analogbnn.save_chip(network, tmp_path / "chip.h5")
    stored = analogbnn.load_chip(tmp_path / "chip.h5", mlp())
    assert accuracy(stored) == pytest.approx(accuracy(network), abs=0.04) and accuracy(stored) > 0.8
    assert analogbnn.aged(network, 1e8)(X).std() < 0.5 * stored(X).std()
    summary = analogbnn.study(network, X[1437:], Y[1437:], calibration=X[:200], samples=4, inputs=50).summary
    assert summary["software"]["accuracy"] == pytest.approx(summary["analog"]["accuracy"], abs=0.05)
    assert "Exported 2 tiles" in analogbnn.export(network, tmp_path / "export", X).read_text()


def test_only_gradients_that_torch_would_keep_reach_the_cells():
    def pulses_after(steps):
        network = analogbnn.to_pulsed(mlp(), EVEN, Hardware.ideal())
        network, optimiser = copy.deepcopy((network, analogbnn.PulsedSGD(network, 0.1, "mixed-precision")))
        for step in steps.split():
            x = X[:10].clone().requires_grad_()
            loss = nn.functional.cross_entropy(network(x), Y[:10])
            {"backward": loss.backward, "clear": network.zero_grad, "saliency": partial(torch.autograd.grad, loss, x)}[
                step
            ]()
        optimiser.step()
        return int(network[2].map.arrays[0].counts[1])

    once = pulses_after("backward")
    assert pulses_after("backward clear") == pulses_after("saliency") == 0 < once
    assert pulses_after("backward clear saliency backward") == once < pulses_after("backward backward") / 2


def test_mistakes_are_named():
    network = analogbnn.to_pulsed(mlp(), EVEN)
    for job, cause in [
        (lambda: analogbnn.to_pulsed(mlp(), "pcm"), "pulses up and down"),
        (lambda: analogbnn.to_pulsed(mlp(), EVEN, Hardware(mapping="offset")), "`mapping`"),
        (lambda: network(X[:2]).sum().backward(), "only analogbnn.PulsedSGD"),
        (lambda: analogbnn.PulsedSGD(network.parameters(), 0.1), "not its parameters"),
        (lambda: analogbnn.PulsedSGD(network, 0.1, "tikitaka"), "did you mean 'tiki-taka'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            job()


@pytest.mark.slow
def test_learn_names_a_planted_flaw_and_does_no_run_twice(empty_cache, monkeypatch, tmp_path):
    def learned():
        return analogbnn.learn(mlp(), X, Y, "ramp:1000,10,0,0,3%", algorithms=["sgd"], epochs=1, batch_size=20)

    first = learned()
    gains = {flaw: np.mean([run.score for run in own]) for flaw, own in first.limits.items()}
    assert max(gains, key=gains.get) == "write noise" and first.scores.accuracy["floating point"] > 0.85
    assert "limits sgd most is write noise" in analogbnn.write_report(first, tmp_path).read_text()
    monkeypatch.setattr(runs, "PulsedSGD", None)
    again = learned()
    assert again.runs == first.runs and torch.equal(again.networks["sgd"](X[:5]), first.networks["sgd"](X[:5]))


def test_the_read_noise_follows_the_conductances_whatever_else_takes_random_keys():
    std = {"conductance": (5e-6, 25e-6), "values": (1e-8, 1e-6)}
    card = soft_bounds(400, 0.01, 0.0).replace(kind="intrinsic", read_noise={"shape": "gaussian", "std": std})
    cells = PulsedArray(torch.zeros(4, 4), 2.0, specify(card, Hardware.ideal(device_limits=True)), 0, "exact")
    before = cells.arrays[0].std.mean()
    for _ in range(70):
        cells.add_pulses(torch.full((4, 4), 4.0))  # with the odd keys
        cells.generator()
    assert cells.arrays[0].std.mean() > 1.1 * before


def test_a_rate_whose_network_overflows_only_when_it_is_scored_is_passed_over(monkeypatch):
    trainer = runs.trainer_for(mlp(), Examples(X, Y), None, None, 10, 0)
    overflowing = mlp()
    overflowing[2].bias.data.fill_(torch.inf)
    monkeypatch.setattr(runs.Trainer, "run", lambda self, *_, **__: self.scores(overflowing, self.held_out))
    assert {*trainer.best_rate("sgd", (EVEN, Hardware()), 100, 0).values()} == {np.inf}
