"""Programmed draws of a posterior, in place of read noise."""

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import analogbnn
import devices
from analogbnn.analyses.with_copies import WITH_COPIES
from analogbnn.comparing.sampling_options import Sampling
from analogbnn.deployment.cost import prediction_cost
from analogbnn.deployment.mapper import Mapper
from analogbnn.deployment.network_check import NetworkCheck
from analogbnn.nn.examples import Examples
from analogbnn.nn.network import find
from analogbnn.report.result_folder import report_of
from crossbar import Array, Hardware
from crossbar.mapping.problem import Reads
from crossbar.mapping.steps import Recipe
from crossbar.model.tile_model import TileModel
from crossbar.reference import target_devices
from crossbar.usage import footprint
from devices.cards.sections import PowerLaw

PCM = devices.load("pcm")
X = torch.randn(300, 12, generator=torch.Generator().manual_seed(0))
NO_CIRCUIT = {"dac_bits": None, "adc_bits": None, "output_noise": None}


def plain():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 3))


def over_copies(array, count=400):
    return torch.stack([array.silicon.select(number) or array.mean for number in range(count)])


@pytest.mark.parametrize("device", ["pcm", "rram-4k", "mtj"])
def test_the_devices_own_error_is_part_of_each_draw(device):
    torch.manual_seed(0)
    mean, std = torch.randn(16, 16), 0.45 + 0.2 * torch.rand(16, 16)
    array = Array(mean, std, devices.load(device), Hardware(copies=4, **NO_CIRCUIT))
    weights, deterministic = over_copies(array), Hardware(**NO_CIRCUIT)
    own = Array(mean, 0.0, devices.load(device), deterministic).mean.sub(mean).square().mean()
    gain = (weights.mean(0) * mean).sum() / mean.square().sum()  # a bias that grows with the target shrinks both
    assert ((weights.var(0) + array.std**2) / (gain * std) ** 2).mean().item() == pytest.approx(1, abs=0.06)
    assert own > (0.004 if device == "mtj" else 0.02) * std.square().mean()  # so that leaving it on would show
    assert (weights.mean(0) - mean).square().mean() < 0.12 * std.square().mean()


@given(
    st.sampled_from(["pcm", "mtj"]),
    st.sampled_from([0.01, 0.1, 0.5]),
    st.sampled_from([{}, {"levels": 4}, {"levels": 4, "slices": 2}, {"mapping": "offset"}]),
)
def test_the_tile_model_has_the_moments_of_the_copies(device, std, settings):
    array = Array(torch.linspace(-1, 1, 64).view(8, 8), std, devices.load(device), Hardware(copies=2, **settings))
    model = TileModel.of(array.program).weights.total.times(array.program.full_scale)
    weights = over_copies(array, 60)
    assert float(model.fresh.mean()) == pytest.approx(float((weights.var(0) + array.std**2).mean()), rel=0.3)
    assert (model.mean.T - weights.mean(0)).square().mean() < 0.1 * model.fresh.mean() + 1e-6


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(12, 3)

    def forward(self, x):
        return torch.cat([self.layer(x), self.layer(x)], 1)


def test_each_call_reads_the_next_copy_and_holds_it_throughout():
    bnn = analogbnn.to_bayesian(Twice(), 0.1)
    chip = analogbnn.deploy(bnn, devices.load("mtj"), Hardware.ideal(copies=3))
    calls = [chip(X) for _ in range(4)]
    assert torch.equal(calls[0][:, :3], calls[0][:, 3:]) and torch.allclose(calls[0], calls[3], atol=1e-5)
    assert not torch.allclose(calls[0], calls[1], atol=0.01)


def test_the_reference_holds_its_weights_for_an_input():
    bnn = analogbnn.to_bayesian(nn.Sequential(Twice(), nn.Linear(6, 1, bias=False)), 0.1, layers="0")
    bnn[1].weight.data.fill_(1)  # the two reads' noise adds up to twice the variance if it is held
    found = analogbnn.study(bnn, X, hardware=Hardware.ideal(copies=8), layers="0", samples=200, inputs=40)
    assert found.summary["uncertainty_kept"] == pytest.approx(1, abs=0.2) and found.prediction_samples == 8
    chip = analogbnn.deploy(bnn, devices.load("mtj"), Hardware.ideal(copies=8), layers="0")
    assert analogbnn.compare(bnn, chip, X[:40], 200).uncertainty_kept == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("posterior", ["gaussian", "low-rank", "laplace"])
def test_copies_keep_the_uncertainty_that_read_noise_loses(posterior, tmp_path):
    y = plain()(X).argmax(1)
    bnn = analogbnn.to_bayesian(plain(), 0.08, **({"rank": 3} if posterior == "low-rank" else {}))
    bnn = analogbnn.laplace(plain(), X, y) if posterior == "laplace" else bnn
    found = analogbnn.study(bnn, X, y, "pcm", samples=32, inputs=100)
    assert found.summary["uncertainty_kept"] < 0.8 and found.record(WITH_COPIES).keeps_it
    assert "32 programmed copies would keep" in analogbnn.write_report(found, tmp_path).read_text()


def test_the_cost_counts_every_copy_and_a_deterministic_layer_once():
    bnn = analogbnn.to_bayesian(plain(), 0.1, layers="0")
    one, eight = (prediction_cost(analogbnn.deploy(bnn, PCM, Hardware(copies=count), X), X, 8) for count in (None, 8))
    assert (eight.cells, eight.tiles) == (8 * 2 * 12 * 24 + 2 * 24 * 3, 9) and eight.tile_reads == one.tile_reads
    assert eight.latency < 0.6 * one.latency and 4 < eight.adc_area / one.adc_area < 8


def test_memory_does_not_follow_the_copies():
    bnn = analogbnn.to_bayesian(plain(), 0.1)
    few, many = (analogbnn.deploy(bnn, PCM, Hardware(copies=count), X) for count in (2, 500))
    for _ in range(5):
        many(X)
    assert sum(map(torch.numel, many.buffers())) == sum(map(torch.numel, few.buffers()))


def test_layers_whose_devices_scatter_too_much_are_named():
    bnn = analogbnn.to_bayesian(plain(), {"0.weight": 0.1, "2.weight": 0.001})
    with pytest.warns(UserWarning, match=r"more variance than the posterior has: 2 \(\d+ times\)"):
        analogbnn.deploy(bnn, PCM, Hardware(copies=4), X)


@pytest.mark.parametrize("optimise", [False, True])
def test_a_stored_chip_has_every_copy_and_goes_on_where_it_stopped(tmp_path, optimise):
    bnn, hardware = analogbnn.to_bayesian(plain(), 0.05, layers="0"), Hardware(copies=3)
    chip, blank = analogbnn.deploy(bnn, PCM, hardware, X, optimise=optimise), analogbnn.deploy(bnn, PCM, hardware, X, 5)
    chip(X), chip(X)
    analogbnn.save_chip(chip, tmp_path / "chip.h5")
    analogbnn.save_chip(chip, tmp_path / "whole.h5")
    blank.load_state_dict(chip.state_dict())
    again = analogbnn.load_chip(tmp_path / "chip.h5", plain())
    for _ in range(4):
        wanted = chip(X)
        assert all(torch.allclose(each(X), wanted, atol=0.02) for each in (again, blank))
    with h5py.File(tmp_path / "chip.h5", "r+") as file:
        assert [*file["layers/0/0/copies"]] == ["1", "2"] and "copies" not in file["layers/1/0"]
        stored = file["layers/0/0/copies/2/tiles/0_0/conductance"]
        stored[...] = np.roll(stored[()], 1, axis=-1)
    edited = analogbnn.load_chip(tmp_path / "chip.h5", plain())
    again = analogbnn.load_chip(tmp_path / "whole.h5", plain())
    assert [torch.allclose(edited(X), again(X), atol=0.02) for _ in range(3)] == [False, True, True]


def test_what_copies_cannot_go_with_is_refused():
    with pytest.raises(ValueError, match="draws of a posterior"):
        analogbnn.deploy(plain(), PCM, Hardware(copies=4), X)
    with pytest.raises(ValueError, match=r"leave out cost\.samples"):
        Hardware(copies=4, cost={"samples": 5})


@pytest.mark.slow
def test_solve_takes_copies_where_read_noise_cannot_sample(tmp_path):
    bnn = analogbnn.to_bayesian(plain(), 0.08)
    found = analogbnn.solve(bnn, X, None, "pcm", calibration=X, inputs=60, samples=100)
    by_reading, by_copies = found.samplers
    assert found.hardware.copies == by_copies["copies"] == found.cost.samples == 20 and by_reading["load"] > 1
    assert "20 programmed copies" in analogbnn.write_report(found, tmp_path).read_text()
    assert Hardware.from_file(tmp_path / "hardware.toml").copies == 20


def test_copies_draw_the_current_of_their_own_conductances():
    """For read noise, an intrinsic pair is raised until it is loud enough. A copy is not."""
    mean = torch.randn(16, 16, generator=torch.Generator().manual_seed(0))
    array = Array(mean, 0.3, PCM, Hardware(copies=8))
    held = np.mean([target_devices(array.program, array.silicon, copy).conductance.sum((0, 1)) for copy in range(8)])
    assert footprint(array).conductance == pytest.approx(held, rel=0.05)


@pytest.mark.parametrize("last_read", [0, 5])
def test_drift_is_measured_on_one_copy_whichever_was_read_last(last_read):
    card = devices.load("mtj").replace(drift=PowerLaw.model_validate({"exponent": 0.01, "reference_age": 1.0}))
    mean = torch.randn(4, 16, generator=torch.Generator().manual_seed(0))
    array = Array(mean, 1.0, card, Hardware(copies=8, **NO_CIRCUIT))
    array.silicon.select(last_read)
    older = array.aged(array.silicon.aged(array.spec.at_age(1e6)))
    assert older.calibration.gains.mean().item() == pytest.approx(1e6**0.01, rel=0.002)


def test_calibration_takes_no_copys_own_errors_for_those_of_a_column():
    """All columns have the same bias in programming. What one copy has beyond that is part of its draw."""
    generator = torch.Generator().manual_seed(0)
    mean, x = torch.randn(64, 16, generator=generator), torch.rand(2000, 16, generator=generator)
    array = Array(mean, 0.3, PCM, Hardware(copies=32, **NO_CIRCUIT), calibration=x)
    array.fit_columns(Reads.alike(x))
    assert array.calibration.gains.std() < 0.004
    assert array.calibration.offsets.std() < 0.01 * array.spec.cell_current
    uneven = Array(mean, 0.3, PCM, Hardware(copies=32, output_gains=[0.9, 1.1], **NO_CIRCUIT), calibration=x)
    uneven.fit_columns(Reads.alike(x))
    assert (uneven.calibration.gains[0] * torch.tensor([0.9, 1.1]).repeat(32)).std() < 0.04


@pytest.fixture
def of_twelve_copies():
    network = analogbnn.to_bayesian(plain(), relative_std=0.2)
    hardware = Hardware(copies=12, levels=256, column_copies=1)
    return network, analogbnn.deploy(network, devices.load("mtj"), hardware, X[200:], optimise=True)


def test_measured_copies_give_one_sample_each_and_are_not_blamed_for_being_few(of_twelve_copies):
    network, chip = of_twelve_copies
    for array in find(chip, Array):
        array.silicon.given = tuple(array.silicon.devices(number) for number in range(12))
    found = [analogbnn.compare(network, chip, X[:40], 200, seed=seed) for seed in range(4)]
    assert all(each.samples == 12 and each.outputs.verdict == "inconclusive" for each in found)
    result = analogbnn.study(network, X[:40], calibration=X[200:], chip=chip, samples=200)
    page = report_of(result).page
    assert "all the samples that it has" in " ".join(page.lead) and page.next_step is None


def test_the_distances_of_connected_copies_are_those_of_the_real_tiles(of_twelve_copies):
    network, chip = of_twelve_copies
    dead = analogbnn.connected(chip, lambda name, codes: np.zeros((len(codes), 3)) if name.startswith("1_") else None)
    assert analogbnn.compare(network, dead, X[:40], 200).outputs.verdict == "different"


@pytest.mark.parametrize(("own", "is_kept"), [(0.02, True), (0.5, False)])
def test_the_luck_of_a_few_copies_does_not_overturn_the_search(own, is_kept, monkeypatch):
    mapper = Mapper(analogbnn.to_bayesian(plain(), relative_std=0.2), None, Examples(X))
    searched = mapper.unchecked_design(PCM, Hardware(copies=8), Sampling())
    rival = searched.with_recipes(lambda layer: Recipe())
    monkeypatch.setattr(NetworkCheck, "distances", lambda _, design: np.full(30, own if design is searched else 0.0))
    best = NetworkCheck(mapper.software, None, Examples(X)).best(searched, [rival], lambda design: design)
    assert (best is searched) == is_kept
