import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import analogbnn
import devices
from analogbnn.deployment.array_map import MappingOptions
from analogbnn.deployment.chip_layers import arrays_by_label, maps_by_label
from analogbnn.deployment.cost import cost_of, placed_arrays
from analogbnn.deployment.mapper import Mapper
from analogbnn.deployment.workload import software_workload
from analogbnn.nn.examples import Examples
from analogbnn.stats.divergences import MARGIN
from analogbnn.training.hardware_aware import device_in_the_loop
from crossbar import Hardware
from crossbar.mapping import search
from crossbar.programming.spec import specify

MTJ = devices.load("mtj")
GENERATOR = torch.Generator().manual_seed(0)
X = (torch.randn(900, 6, generator=GENERATOR) @ torch.randn(6, 24, generator=GENERATOR)).tanh()
TYPICAL, NEW = X[:600], X[600:]


def network(std=0.0, seed=0):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(24, 48), nn.ReLU(), nn.Linear(48, 4))
    return analogbnn.to_bayesian(model, std) if std else model


def error(chip, model):
    """Of the mean output on new inputs, over the outputs' variance."""
    with torch.no_grad():
        ours, theirs = (torch.stack([each(NEW) for _ in range(30)]).mean(0) for each in (chip, model))
    return float((ours - theirs).square().mean() / theirs.var(0).mean())


def mean_error(model, hardware, **options):
    """Of one read, over six chips of one design. Each chip's own luck moves it by about a quarter."""
    mapper = Mapper(model, None, Examples(TYPICAL))
    chips = (mapper.program(MTJ, hardware, MappingOptions(seed=seed, **options)) for seed in range(6))
    with torch.no_grad():
        return np.mean([float((chip(NEW) - model(NEW)).square().mean() / model(NEW).var(0).mean()) for chip in chips])


@pytest.mark.parametrize("settings", [{}, {"mapping": "offset"}, {"rows": 16, "bit_serial": True}])
def test_it_beats_the_nearest_levels_on_new_inputs_with_real_levels(settings):
    model, hardware = network(), Hardware(levels=8, output_noise=None, **settings)
    nearest, chip = (analogbnn.deploy(model, MTJ, hardware, TYPICAL, optimise=each) for each in (False, True))
    assert error(chip, model) < error(nearest, model) / 3
    for array in arrays_by_label(chip).values():
        levels = (torch.tensor(array.silicon.devices().conductance) - array.spec.low) / array.spec.span * 7
        assert (levels - levels.round()).abs().max() < 1e-4 and 0 <= levels.round().min() <= levels.round().max() <= 7


def test_a_stored_chip_is_the_optimised_one(tmp_path):
    hardware = Hardware(input_scaling="per-read", unsigned_inputs=True, layers={"2": {"slices": 2, "adc_bits": 10}})
    chip = analogbnn.deploy(network(0.02), MTJ, hardware, TYPICAL, optimise=True)
    assert [len(array.cells) for array in arrays_by_label(chip).values()] == [1, 2]
    analogbnn.save_chip(chip, tmp_path / "chip.h5")
    assert torch.equal(analogbnn.load_chip(tmp_path / "chip.h5", network())(NEW), chip(NEW))


def test_settings_for_a_layer_that_does_not_exist_are_refused():
    with pytest.raises(ValueError, match=r"`layers`: .*'head'"):
        analogbnn.deploy(network(), MTJ, Hardware(layers={"head": {"slices": 2}}), TYPICAL)
    with pytest.raises(ValueError, match="setting of a layer"):
        Hardware(layers={"head": {"age": 2}})


def test_nothing_is_changed_where_nothing_helps():
    chip = analogbnn.deploy(network(), MTJ, Hardware.ideal(), TYPICAL, optimise=True)
    assert error(chip, network()) < 1e-10
    assert not any(each.design.steps for each in maps_by_label(chip).values())


def test_each_outputs_variance_is_right_where_most_stds_are_below_the_floor():
    bnn, hardware = network(0.02)[:1], Hardware.ideal(noise_ratio=2)
    bnn[0].map.posterior.log_std.data -= 3 * torch.rand(48, 24)
    wanted = NEW.square() @ bnn[0].map.posterior.std.detach().square().T
    chips = (analogbnn.deploy(bnn, MTJ, hardware, TYPICAL, optimise=each) for each in (False, True))
    nearest, optimised = (NEW.square() @ arrays_by_label(chip)["0"].std.square().T / wanted for chip in chips)
    assert nearest.mean() < 0.8 and optimised.mean() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("fault", [{"programming_error": 0.05}, {"stuck_high": 0.02}])
def test_write_verify_makes_up_for_what_it_reads_back(fault):
    hardware = Hardware(**fault, output_noise=None, row_copies=1, column_copies=1)
    blind, verified = (mean_error(network(), hardware, write_verify=each) for each in (False, True))
    assert verified < blind / 1.5


@pytest.mark.slow
def test_a_study_shows_the_nearest_chip_and_the_cause_and_distillation_helps(tmp_path):
    arguments = {"calibration": TYPICAL, "hardware": Hardware(levels=5), "samples": 32, "inputs": 100}
    plain, distilled = (analogbnn.study(network(0.002), NEW, **arguments, distil=each) for each in (False, True))
    distances = [each["outputs"]["distance"] for each in (plain.summary["nearest"], plain.summary, distilled.summary)]
    assert distances == sorted(distances, reverse=True) and next(iter(plain.summary["causes"])) == "mean levels"
    assert plain.summary["cost"]["gain_operations"] > plain.summary["nearest"]["cost"]["gain_operations"] > 0
    page = analogbnn.write_report(distilled, tmp_path).read_text()
    assert "It was distilled" in page and "Main cause: quantisation of the means" in page


@pytest.mark.parametrize("settings", [{"column_scaling": False}, {"column_scaling": True}, {"std_quantile": 0.5}])
def test_hardware_aware_training_holds_the_weights_that_a_depthwise_chip_gets(settings):
    torch.manual_seed(0)
    convolution = nn.Conv2d(6, 12, 3, groups=6)
    convolution.weight.data *= torch.logspace(-2, 0, 12).view(12, 1, 1, 1)
    bnn, hardware = (
        analogbnn.to_bayesian(convolution),
        Hardware(dac_bits=None, adc_bits=None, output_noise=None, **settings),
    )
    bnn.map.posterior.log_std.data += torch.randn(12, 1, 3, 3)
    arrays = arrays_by_label(analogbnn.deploy(bnn, MTJ, hardware)).values()
    with device_in_the_loop(bnn.eval(), specify(MTJ, hardware)):
        for gain in bnn.map.posterior.constraint.parameters():
            gain.data -= np.log(0.9) / 5  # from where training starts to where deploy has them
        trained = [each.flatten(1) for each in bnn.map.posterior.moments()]
    torch.testing.assert_close(trained, [torch.cat([getattr(a, name) for a in arrays]) for name in ("mean", "std")])


BETTER = {
    "levels": [4, 8, 16, 64],
    "adc_bits": [4, 6, 8],
    "dac_bits": [4, 6, 8],
    "programming_error": [0.06, 0.02, 0.002],
    "output_noise": [0.3, 0.1, None],
}


@given(
    settings=st.fixed_dictionaries({name: st.sampled_from(values[:-1]) for name, values in BETTER.items()}),
    name=st.sampled_from([*BETTER]),
    device=st.sampled_from(["mtj", "rram", "pcm"]),
    optimise=st.booleans(),
    seed=st.integers(0, 5),
)
@pytest.mark.slow
def test_better_hardware_is_never_much_worse(settings, name, device, optimise, seed):
    bnn, better = network(0.02, seed), settings | {name: BETTER[name][BETTER[name].index(settings[name]) + 1]}
    before, after = (
        error(analogbnn.deploy(bnn, devices.load(device), Hardware(**each), TYPICAL, optimise=optimise), bnn)
        for each in (settings, better)
    )
    assert np.sqrt(after) < 1.4 * np.sqrt(before) + 0.02


@pytest.mark.slow
@pytest.mark.parametrize("name", BETTER)
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_better_hardware_gives_no_worse_optimised_chip_until_the_spending_stops(name, seed):
    """Well within the margin, better hardware spends less, by whole spares."""
    rng, model = np.random.default_rng(seed), network(seed=seed)
    others = {other: values[rng.integers(len(values))] for other, values in BETTER.items()}
    if name == "output_noise":  # it dithers a coarse ADC, so that spare columns average the rounding out
        others["adc_bits"] = 10
    distances = [mean_error(model, Hardware(**others | {name: value})) for value in BETTER[name]]
    for worse, better in itertools.pairwise(distances):
        assert better < max(1.3 * worse, 0.0005)


def test_a_dacs_error_is_predicted_where_the_next_layer_adds_it_up():
    """All 48 hidden units carry one signal, so an input's error counts 48 times as much as independent ones."""
    model = nn.Sequential(nn.Linear(24, 48, bias=False), nn.Linear(48, 1, bias=False))
    model[0].weight.data = X[0].expand(48, 24).clone()
    model[1].weight.data.fill_(1.0)
    hardware = Hardware.ideal(dac_bits=4, energy_allowance=1)
    found = analogbnn.study(model, NEW, None, "gaussian", hardware, TYPICAL, layers=["0"], optimise=False).summary
    assert found["error_budget"]["predicted"] == pytest.approx(found["outputs"]["distance"], rel=0.3)


@pytest.mark.parametrize("is_plain", [False, True])
def test_a_dacs_rounding_adds_up_over_a_convolutions_positions_only_on_a_plain_background(is_plain):
    """The images are smooth and the outputs are pooled, so a weight's error counts about 100 times."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    side = 4 if is_plain else 12
    images = torch.randn(400, 3, 1, 1).repeat(1, 1, 12, 12)
    images[:, :, :side, :side] += 0.2 * torch.randn(400, 3, side, side)
    hardware = Hardware.ideal(dac_bits=6, input_scaling="per-read")
    found = analogbnn.study(model, images[:200], None, "gaussian", hardware, images[200:], optimise=False).summary
    assert 0.4 < found["error_budget"]["predicted"] / found["outputs"]["distance"] < 2.5


def test_the_mapping_stops_spending_where_an_error_that_no_spare_shrinks_is_most_of_the_distance(monkeypatch):
    def designed():
        hardware = Hardware(dac_bits=6, programming_error=0.01)
        return Mapper(network(), None, Examples(TYPICAL)).unchecked_design(MTJ, hardware, MappingOptions())

    thrifty = designed()
    monkeypatch.setattr(search, "_LEAST_RETURN", 0.0)
    lavish = designed()
    assert thrifty.total("loss") < min(0.7 * MARGIN, 2 * lavish.total("loss"))
    assert thrifty.total("effort") < 0.7 * lavish.total("effort")


def test_a_calibrations_reads_wait_for_independent_noise():
    work = software_workload(network(0.02), Examples(NEW), None, is_stochastic=True)

    def once(correlation_time):
        hardware = Hardware(programming_error=0.01, correlation_time=correlation_time)
        chip = analogbnn.deploy(network(0.02), MTJ, hardware, TYPICAL, optimise=True)
        reads = sum(array.calibration.reads for array in arrays_by_label(chip).values())
        return reads, cost_of(placed_arrays(chip), work, 10).once["calibration"].time

    reads, seconds = once(1e-3)
    assert seconds == pytest.approx(3e-3 * reads, rel=0.01) and once(None)[1] < seconds / 100
