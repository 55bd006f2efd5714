"""The optimised mapping on a circuit with noise."""

import pytest
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.deployment.chip_layers import arrays_by_label, maps_by_label
from analogbnn.deployment.cost import prediction_cost
from crossbar import Hardware
from crossbar.layouts.encoding import rotated

MTJ, PCM = devices.load("mtj"), devices.load("pcm")
GENERATOR = torch.Generator().manual_seed(0)
X = (torch.randn(900, 6, generator=GENERATOR) @ torch.randn(6, 24, generator=GENERATOR)).tanh()
TYPICAL, NEW = X[:600], X[600:]


def network(std=0.0):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(24, 48), nn.ReLU(), nn.Linear(48, 4))
    return analogbnn.to_bayesian(model, std) if std else model


def error(chip, model, x=NEW):
    """Of one read."""
    with torch.no_grad():
        return float(torch.stack([chip(x) - model(x) for _ in range(5)]).square().mean() / model(x).var(0).mean())


def steps_of(chip):
    return {step.name for each in maps_by_label(chip).values() for step in each.design.steps}


def both(model, device, hardware, typical=TYPICAL):
    return [analogbnn.deploy(model, device, hardware, typical, optimise=each) for each in (False, True)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("device", "settings"),
    [
        (MTJ, {}),
        (MTJ, {"output_noise": 0.29, "column_scaling": True}),
        (MTJ, {"output_noise": 1.0, "energy_allowance": 1}),
        (MTJ, {"adc_bits": 3}),
        (MTJ, {"dac_bits": 2}),
        (MTJ, {"stuck_high": 0.02}),
        (MTJ, {"output_saturation": 2.0}),
        (MTJ, {"adc_nonlinearity": 10.0}),
        (MTJ, {"bit_serial": True, "mapping": "offset"}),
        (PCM, {"age": 1e7}),
        (PCM, {"rows": 16, "row_resistance": 200.0, "column_resistance": 200.0}),
    ],
)
def test_it_is_no_worse_than_the_nearest_levels_and_keeps_to_its_energy(device, settings):
    model, hardware = network(), Hardware(**settings)
    nearest, chip = both(model, device, hardware)
    assert error(chip, model) < 1.05 * error(nearest, model)
    plain_energy, energy = (prediction_cost(each, NEW[:1], 1).energy for each in (nearest, chip))
    assert energy <= 1.01 * settings.get("energy_allowance", 16) * plain_energy


@pytest.mark.filterwarnings("ignore")
def test_a_dead_channel_with_a_std_does_not_keep_the_others_from_their_gains():
    """Batch normalisation magnifies such a channel, and so any noise that the circuit adds to it."""
    model = network()
    model[0].weight.data[:2] *= 1e-15
    model[0].bias.data[:2] = 0
    model[2].weight.data[:, :2] *= 100
    bnn = analogbnn.to_bayesian(model, {"0.weight": 1e-4})
    nearest, chip = (
        analogbnn.deploy(bnn, MTJ, Hardware(), TYPICAL, layers=["0"], optimise=each) for each in (False, True)
    )
    assert "column gains" in steps_of(chip) and error(chip, model) < error(nearest, model) / 100


def test_a_transformers_outliers_are_centred_balanced_and_rotated_away():
    torch.manual_seed(0)
    model, x = nn.Linear(128, 32), torch.randn(900, 128)
    x[:, :2] = 60 + 20 * x[:, :2]
    model.weight.data[:, :2] /= 20
    nearest, chip = both(model, PCM, Hardware(), x[:600])
    assert error(chip, model, x[600:]) < error(nearest, model, x[600:]) / 100
    assert steps_of(chip) >= {"centre", "balance"}


@pytest.mark.parametrize("size", [1, 64, 100])
def test_a_rotation_is_orthonormal_and_its_own_inverse(size):
    matrix = rotated(torch.eye(size))
    torch.testing.assert_close([matrix @ matrix.T, rotated(matrix)], [torch.eye(size)] * 2)


def test_the_circuits_noise_is_absorbed_into_the_posteriors_variance():
    bnn, hardware = network(0.01)[:1], Hardware.ideal(output_noise=0.2, energy_allowance=1)
    with torch.no_grad():
        wanted, nearest, optimised = (
            each(NEW.repeat(60, 1)).view(60, len(NEW), -1).var(0).mean() for each in (bnn, *both(bnn, MTJ, hardware))
        )
    assert nearest / wanted > 1.5 and optimised / wanted == pytest.approx(1, abs=0.1)


def test_copies_are_counted_and_a_larger_allowance_buys_less_error():
    model = network()
    chips = [both(model, MTJ, Hardware(output_noise=0.3, energy_allowance=each))[1] for each in (1, 2, 8)]
    errors, costs = [error(chip, model) for chip in chips], [prediction_cost(chip, NEW[:1], 1) for chip in chips]
    assert errors[0] > 2 * errors[1] > 4 * errors[2] and costs[0].energy < costs[1].energy < costs[2].energy
    for chip, cost in zip(chips, costs, strict=True):
        arrays = arrays_by_label(chip).values()
        assert cost.cells == sum((array.silicon.devices().conductance.size * 1.5) for array in arrays)
        for array in arrays:
            array.program.adc.conversions = 0
        chip(NEW[:1])
        assert cost.adc_conversions == sum(array.program.adc.conversions for array in arrays)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("device", "fault"),
    [
        (MTJ, {"adc_bits": 12, "adc_offset": 100.0}),
        (MTJ, {"adc_bits": 12, "adc_gain_error": 0.1}),
        (MTJ, {"row_resistance": 10.0, "column_resistance": 10.0}),
    ],
)
def test_what_can_be_measured_on_a_chip_is_compensated(device, fault):
    model = network()
    nearest, chip = both(model, device, Hardware.ideal(energy_allowance=1.2, **fault))
    assert error(chip, model) < error(nearest, model) / 20


def test_a_chip_with_all_kinds_of_steps_is_stored_whole(tmp_path):
    model = network()
    chip = both(model, PCM, Hardware(rows=32, output_noise=0.3, energy_allowance=6))[1]
    assert steps_of(chip) >= {"row copies", "column gains", "compensation"}
    analogbnn.save_chip(chip, tmp_path / "chip.h5")
    from_state = analogbnn.deploy(model, PCM, Hardware(rows=32), TYPICAL)
    from_state.load_state_dict(chip.state_dict())
    expected = chip(NEW)
    for loaded in (analogbnn.load_chip(tmp_path / "chip.h5", model), from_state):
        assert torch.equal(loaded(NEW), expected) and steps_of(loaded) == steps_of(chip)


def test_a_preset_keeps_the_scaling_that_a_model_needs():
    torch.manual_seed(0)
    model, x = (
        nn.Linear(32, 8, bias=False),
        torch.randn(900, 32) * torch.logspace(-3, 0, 900)[torch.randperm(900), None],
    )
    chip = both(model, PCM, Hardware.from_file("hermes"), x[:600])[1]
    with torch.no_grad():
        assert ((chip(x) - model(x)).norm(dim=1) / model(x).norm(dim=1)).quantile(0.9) < 0.4
