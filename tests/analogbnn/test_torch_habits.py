import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import analogbnn
import devices
from crossbar import Array, Hardware

MTJ, PCM = devices.load("mtj"), devices.load("pcm")
X = torch.randn(50, 20, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def mlp():
    return nn.Sequential(nn.Linear(20, 20), nn.Tanh(), nn.Linear(20, 20))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("on_chip", [False, True])
def test_checkpointing_gives_the_same_gradients(reentrant, on_chip):
    network = analogbnn.to_bayesian(mlp(), rank={"0": 5})
    if on_chip:
        network = nn.Sequential(analogbnn.deploy(network, MTJ, calibration=X), nn.Linear(20, 20))
    twin, x = copy.deepcopy(network), X.clone().requires_grad_()
    for _ in range(2):
        sum(network(network(x)).square().sum() for _ in range(2)).backward()
        sum(checkpoint(lambda x: twin(twin(x)), x, use_reentrant=reentrant).square().sum() for _ in range(2)).backward()
    torch.testing.assert_close(
        [p.grad for p in twin.parameters()], [p.grad for p in network.parameters()], rtol=1e-4, atol=1e-3
    )


def test_checkpointing_without_the_generators_state_is_refused():
    with pytest.raises(ValueError, match="preserve_rng_state"):
        checkpoint(analogbnn.to_bayesian(mlp()), X, use_reentrant=False, preserve_rng_state=False).sum().backward()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_keeps_a_small_std_and_the_kl_and_can_be_saved(dtype, tmp_path):
    layer, x = nn.Linear(20, 3, bias=False), torch.ones(20_000, 20, dtype=dtype)
    layer.weight.data.zero_()
    early, late = (
        analogbnn.to_bayesian(copy.deepcopy(layer).to(dtype), 1e-4),
        analogbnn.to_bayesian(layer, 1e-4).to(dtype),
    )
    hardware = Hardware(device_limits=False)
    chips = (
        analogbnn.deploy(late, MTJ, hardware, x),
        analogbnn.deploy(analogbnn.to_bayesian(layer, 1e-4), MTJ, hardware, x.float()).to(dtype),
    )
    for network in (early, late, *chips):
        assert network(x).dtype == dtype and network(x).float().std().item() == pytest.approx(1e-4 * 20**0.5, rel=0.015)
    wide = analogbnn.to_bayesian(nn.Linear(300, 300))
    assert analogbnn.kl(copy.deepcopy(wide).to(dtype)).item() == pytest.approx(analogbnn.kl(wide).item(), rel=1e-4)
    analogbnn.save_chip(chips[0], tmp_path / "chip.h5")
    assert torch.equal(analogbnn.load_chip(tmp_path / "chip.h5", layer.to(dtype))(x), chips[0](x))


@pytest.mark.parametrize("engine", [None, "exact", "gaussian"])
def test_autocast_changes_no_layers_noise(engine):
    layer = nn.Linear(20, 8)
    network, expected = analogbnn.to_bayesian(layer, 1e-4), layer(X)
    with torch.autocast("cpu"):
        if engine:
            network = analogbnn.deploy(network, MTJ, Hardware.ideal(adc_bits=22), X, engine=engine)
        errors = (torch.stack([network(X) for _ in range(20)]) - expected) / X.norm(dim=1, keepdim=True)
    assert errors.std().item() == pytest.approx(1e-4, rel=0.05)


def test_a_chip_runs_inside_and_outside_inference_mode_and_compiled():
    bnn = analogbnn.to_bayesian(nn.Sequential(nn.Conv1d(1, 2, 3), nn.Flatten(), nn.Linear(36, 2)))
    x = X[:, None]
    with torch.inference_mode():
        chip, array = analogbnn.deploy(bnn, MTJ, calibration=x), Array(torch.ones(2, 20), 0.1, MTJ, calibration=X)
        chip(x)
    twin = copy.deepcopy(chip)
    torch.testing.assert_close(torch.compile(chip, backend="aot_eager")(x), twin(x))
    assert array(X).shape == (50, 2)


@pytest.mark.filterwarnings("ignore")
def test_tracing_and_scripting_are_refused_by_name():
    bnn = analogbnn.to_bayesian(mlp())
    for network in (bnn, analogbnn.deploy(bnn, MTJ, calibration=X), Array(torch.ones(2, 20), 0.1, MTJ)):
        for tool, record in (("trace", lambda each: torch.jit.trace(each, X)), ("script", torch.jit.script)):
            with pytest.raises(ValueError, match=f"torch.jit.{tool} cannot"):
                record(network)


def test_two_models_with_the_default_seed_have_independent_noise():
    members = [analogbnn.to_bayesian(nn.Linear(20, 1)) for _ in range(2)]
    for pair in (members, [analogbnn.deploy(each, MTJ, Hardware.ideal()) for each in members]):
        draws = torch.cat([each(X[:1].expand(4000, -1)) for each in pair], dim=1)
        assert abs(torch.corrcoef(draws.T)[0, 1]) < 4 / 4000**0.5
    assert [*analogbnn.placement(analogbnn.deploy(nn.ModuleList(members), MTJ, Hardware.ideal()))] == ["0", "1"]


@pytest.mark.parametrize(("device", "hardware"), [(PCM, Hardware(age=1e7)), (PCM.replace(drift=None), Hardware())])
def test_a_state_brings_its_own_card_and_hardware(device, hardware):
    bnn = analogbnn.to_bayesian(mlp())
    stored, other = analogbnn.deploy(bnn, PCM, calibration=X), analogbnn.deploy(bnn, device, hardware, X)
    other.load_state_dict(stored.state_dict())
    spec = other[0].map.arrays[0].spec
    assert spec.device == PCM and spec.hardware.age is None and torch.equal(other(X), stored(X))


def test_mopeds_priors_are_dropped_with_a_warning():
    with warnings.catch_warnings(action="ignore"):
        layers = pytest.importorskip("bayesian_torch.layers", reason="bayesian-torch is not installed")
    theirs = layers.LinearReparameterization(3, 2)
    with warnings.catch_warnings(action="error"):
        analogbnn.to_bayesian(theirs)
    theirs.prior_weight_mu = torch.ones(2, 3)  # as its MOPED() does
    with pytest.warns(UserWarning, match="MOPED"):
        analogbnn.to_bayesian(theirs)


def test_numpy_scalars_are_numbers(tmp_path):
    number, whole = np.float32, np.int64
    bnn = analogbnn.to_bayesian(
        mlp(), number(0.05), prior_std=number(1), seed=whole(1), rank={"0": number(0.9), "2": whole(2)}
    )
    with pytest.warns(UserWarning, match="stay digital"):
        chip = analogbnn.deploy(
            bnn, MTJ, Hardware(adc_bits=whole(6), stuck_low=number(0.01), bit_serial=np.False_), X, layers="0"
        )
    analogbnn.save_chip(chip, tmp_path / "chip.h5")
    assert (
        analogbnn.compare(
            bnn, chip, X, whole(4), analogbnn.Regression(scale=number(2)), margin=number(0.5)
        ).outputs.margin
        == 0.5
    )
    assert analogbnn.Barnn(mlp(), relative_std=number(0.5))(X).shape == X.shape
    rows = analogbnn.sweep(bnn, X, hardware={"adc_bits": np.array([4, 5])}, samples=whole(2)).summary["rows"]
    assert [row["hardware.adc_bits"] for row in rows] == [4, 5]


@pytest.mark.parametrize("change", [{"age": 0.0, "drift_compensation": False}, {"row_resistance": 1e-9}, {"rows": 100}])
def test_age_and_wires_change_no_other_draw_of_a_large_array(change):
    mean, hardware = torch.randn(2200, 64), Hardware(rows=64, stuck_high=0.01, noise_spread=0.2)
    first, second = (Array(mean, 0.05, PCM, each).silicon.devices() for each in (hardware, hardware.replace(**change)))
    torch.testing.assert_close(*([each.conductance, each.noise_std] for each in (first, second)), rtol=1e-6, atol=0)


def test_training_works_under_no_grad_and_autocast_and_each_seed_has_its_own_noise():
    bnn, y = analogbnn.to_bayesian(nn.Linear(20, 2)), (X[:, 0] > 0).long()
    with torch.no_grad(), torch.autocast("cpu"):
        members = [analogbnn.train(bnn, X, y, epochs=40, learning_rate=0.03, seed=seed) for seed in range(2)]
    assert all((each(X).argmax(1) == y).float().mean() > 0.85 for each in members)
    draws = torch.stack([each(X[:1].expand(4000, -1))[:, 0] for each in members])
    assert abs(torch.corrcoef(draws)[0, 1]) < 4 / 4000**0.5


@pytest.mark.parametrize(
    ("outputs", "y", "message"),
    [
        ((3,), torch.eye(3).long()[[0, 1] * 25], "one-hot"),
        ((1,), X[:, 0].gt(0).float(), "all 0.0 or 1.0"),
        ((3, 3), torch.ones(50, 3).long(), "class_axis"),
    ],
)
def test_targets_that_leave_the_task_open_are_refused(outputs, y, message):
    with pytest.raises(ValueError, match=message):
        analogbnn.study(nn.Sequential(nn.Linear(20, np.prod(outputs)), nn.Unflatten(1, outputs)), X, y)


def test_a_lower_precision_for_products_does_not_reach_a_chip():
    mean, x = torch.randn(64, 512), torch.randn(64, 512)
    array = Array(mean, 0.0, MTJ, Hardware.ideal())
    expected = array(x)
    torch.set_float32_matmul_precision("medium")
    try:
        assert torch.equal(array(x), expected) and torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_study_under_autocast_is_the_one_without():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3)), torch.randn(80, 8)
    wanted = analogbnn.study(model, x, samples=2, inputs=8).summary["outputs"]["distance"]
    with torch.autocast("cpu", torch.bfloat16):
        assert analogbnn.study(model, x, samples=2, inputs=8).summary["outputs"]["distance"] == wanted


def test_a_module_that_keeps_its_last_activation_is_deployed():
    class Keeps(nn.Module):
        def forward(self, x):
            self.last = {"value": x.tanh()}
            return self.last["value"]

    model, x = nn.Sequential(nn.Linear(8, 4), Keeps()), torch.randn(5, 8)
    wanted = model(x)
    torch.testing.assert_close(analogbnn.deploy(model, devices.load("gaussian"), Hardware.ideal())(x), wanted)


@pytest.mark.parametrize(
    ("wrapped", "remedy"),
    [
        (lambda y: [{"boxes": each} for each in y], r"torch.stack\(\[each\['boxes'\]"),
        (lambda y: y.expand(7, -1, -1), r"outputs.movedim\(1, 0\)"),
    ],
)
def test_outputs_that_are_not_a_row_for_each_input_are_refused_with_the_wrapper(wrapped, remedy):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(8, 4)

        def forward(self, x):
            return wrapped(self.layer(x))

    with pytest.raises(ValueError, match=remedy):
        analogbnn.study(Model(), torch.randn(20, 8), ideal=True)
