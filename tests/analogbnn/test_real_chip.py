"""To a real chip and back. The hardware is the example that knows only numpy and the manual."""

import io
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from torch import nn

import analogbnn
import devices
from analogbnn.analyses.error_budget import ERROR_BUDGET
from analogbnn.deployment.chip_layers import named_arrays
from crossbar import Hardware
from crossbar.reference import AnalogTiles

pytestmark = pytest.mark.filterwarnings("ignore:.*clip", "ignore:.*stay digital")
EXAMPLE = Path(__file__).parents[2] / "examples" / "run_export.py"
HOST = runpy.run_path(str(EXAMPLE))
MTJ, PCM = devices.load("mtj"), devices.load("pcm")
X = torch.randn(700, 20, generator=torch.Generator().manual_seed(0))
TYPICAL, NEW = X[:400], X[400:]
QUICK = {"samples": 8, "inputs": 100}


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(5, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(30, 16), nn.Linear(16, 30, bias=False)
        self.block = nn.TransformerEncoderLayer(16, 2, 24, dropout=0, batch_first=True)
        self.head.weight = self.words.weight

    def forward(self, tokens):
        return self.head(self.block(self.words(tokens)).mean(1))


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 8))


def case(name):
    torch.manual_seed(0)
    if name == "cnn":
        model = nn.Sequential(nn.Conv2d(4, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 6, 3, 2, groups=2), nn.Flatten())
        x = (torch.randn(80, 4, 6, 6) + 1) * torch.logspace(-1, 1, 4)[:, None, None]
        hardware = Hardware(rows=32, columns=8, output_noise=0.3, slices=2, levels=8, energy_allowance=2)
        return model, x, PCM, hardware, True
    if name == "bayesian":
        hardware = Hardware(rows=16, bit_serial=True, mapping="offset", dac_bits=5, energy_allowance=2)
        return analogbnn.to_bayesian(mlp(), 0.02), X, MTJ, hardware, True
    if name == "copies":
        return analogbnn.to_bayesian(mlp(), 0.05), X, PCM, Hardware(copies=2), False
    if name == "lstm":
        return Lstm(), torch.randn(60, 4, 5), MTJ, Hardware(), True
    return Transformer(), torch.randint(30, (60, 6)), PCM, Hardware(rows=16), False


def error(chip, model, x=NEW):
    with torch.no_grad():
        return float((torch.stack([chip(x) for _ in range(4)]) - model(x)).square().mean() / model(x).var(0).mean())


@pytest.mark.parametrize(
    "name",
    ["copies", *(pytest.param(name, marks=pytest.mark.slow) for name in ("cnn", "bayesian", "lstm", "transformer"))],
)
def test_numpy_alone_reproduces_the_golden_vectors_and_onnx_the_whole_network(name, tmp_path):
    model, x, device, hardware, optimise = case(name)
    chip = analogbnn.deploy(model.eval(), device, hardware, x, optimise=optimise)
    analogbnn.export(chip, tmp_path, x)
    equal, within, largest_error = HOST["check"](tmp_path)
    assert equal > 0.9999 and within == 1 and largest_error < 1e-9
    session = onnxruntime.InferenceSession(tmp_path / "chip.onnx")
    for count in (1, 7):
        (ours,) = session.run(None, {session.get_inputs()[0].name: x[:count].numpy()})
        real = analogbnn.connected(chip, HOST["Tiles"](tmp_path).read)(x[:count]).detach().numpy()
        assert np.abs(ours - real).mean() < 2e-3 * real.std()  # a code may round the other way in float32
    assert str(EXAMPLE.parents[1]).encode() not in (tmp_path / "chip.onnx").read_bytes()


def test_the_example_imports_only_numpy():
    imports = {line.split()[1] for line in EXAMPLE.read_text().splitlines() if line.startswith(("import ", "from "))}
    assert imports == {"json", "sys", "pathlib", "numpy"}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    chip = analogbnn.deploy(mlp(), MTJ, Hardware(rows=16, columns=16, levels=256, output_noise=0.01), TYPICAL)
    analogbnn.export(chip, folder, NEW)
    return chip, folder


def read_back(exported, folder, change):
    shutil.copytree(exported[1] / "targets", folder)
    for path in sorted(folder.iterdir()):
        np.savetxt(path, change(path.name, np.loadtxt(path, delimiter=",", ndmin=2)), delimiter=",")
    return folder


def with_gain_errors(name, values):
    rng = np.random.default_rng([*name.split(".")[0].encode()])
    return values * 0.92 * (1 + 0.05 * rng.standard_normal(values.shape[1]))


@pytest.mark.slow
def test_one_program_serves_every_seed_and_a_good_chip_is_within_tolerance_where_a_bad_one_is_not(tmp_path):
    chips = [analogbnn.deploy(mlp(), PCM, Hardware(), TYPICAL, seed, optimise=True) for seed in (0, 1)]
    for seed, chip in enumerate(chips):
        analogbnn.export(chip, tmp_path / str(seed), NEW)
    for path in (tmp_path / "0" / "program.json", *(tmp_path / "0" / "targets").iterdir()):
        assert path.read_bytes() == (tmp_path / "1" / path.relative_to(tmp_path / "0")).read_bytes()
    tiles = {}
    for named in named_arrays(chips[1]):
        program = named.array.program.to(torch.zeros((), dtype=torch.float64))
        silicon = AnalogTiles.of(program, named.array.silicon.devices().astype(float), draw=torch.randn)
        tiles |= {name: (silicon, place) for name, place, _ in named.tiles}

    def read(name, codes):
        silicon, place = tiles[name]
        return silicon(place, torch.tensor(codes).double()).numpy()

    assert HOST["check"](tmp_path / "0", read)[1] > 0.999
    assert HOST["check"](tmp_path / "0", lambda name, codes: read(name, codes) / 2)[1] < 0.9


def test_a_network_that_cannot_be_traced_gets_all_the_rest(tmp_path):
    class Branching(nn.Sequential):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    chip = analogbnn.deploy(Branching(*mlp()), MTJ, calibration=TYPICAL)
    with pytest.warns(UserWarning, match="cannot be traced"):
        page = analogbnn.export(chip, tmp_path, NEW).read_text()
    assert "no chip.onnx" in page and not (tmp_path / "chip.onnx").exists() and HOST["check"](tmp_path)[1] == 1


def test_an_export_replaces_its_own_tiles_and_no_edited_one(exported, tmp_path):
    shutil.copytree(exported[1], folder := tmp_path / "out")
    smaller = analogbnn.deploy(mlp()[:1], MTJ, calibration=TYPICAL)
    analogbnn.export(smaller, folder, NEW)
    assert sorted(path.name for path in (folder / "targets").iterdir()) == [
        f"0_0_g0_s0_r0_c0.{plane}.csv" for plane in ("minus", "noise", "plus")
    ]
    (edited := folder / "targets" / "0_0_g0_s0_r0_c0.plus.csv").write_text("1,2")
    with pytest.raises(ValueError, match="did not write it"):
        analogbnn.export(smaller, folder, NEW)
    assert edited.read_text() == "1,2"


def test_measured_conductances_take_effect_and_recalibration_wins_back_nine_tenths(exported, tmp_path):
    chip, model = exported[0], mlp()
    real = analogbnn.measured(chip, read_back(exported, tmp_path / "back", with_gain_errors))
    mended = analogbnn.recalibrated(real, TYPICAL)
    before, faulty, after = (error(each, model) for each in (chip, real, mended))
    assert faulty > 10 * before and after - before < 0.1 * (faulty - before)
    analogbnn.export(mended, tmp_path / "new", NEW)
    array = json.loads((tmp_path / "new" / "program.json").read_text())["arrays"][0]
    assert array["calibration"]["is_fitted"] and np.mean(array["calibration"]["gains"]) == pytest.approx(
        1.087, abs=0.02
    )
    again = analogbnn.load_chip(tmp_path / "new" / "chip.h5", model)
    assert error(again, model) == pytest.approx(after, rel=0.1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (np.transpose, "transposed"),
        (lambda values: values * 1e-6, "unit must be"),
        (lambda values: values * 1e3, "unit must be"),
        (lambda values: values.max() + values.min() - values, "resistances|swapped"),
        (lambda values: values[1:], "rows of"),
        (np.flipud, "reverse order"),
        (lambda values: np.where(values == values.max(), np.nan, values), "no finite number"),
    ],
)
@pytest.mark.parametrize("tile", ["0_0_g0_s0_r1_c0.plus.csv", "1_2_g0_s0_r0_c0.minus.csv"])
def test_a_wrong_map_is_refused_by_name(exported, tmp_path, change, cause, tile):
    folder = read_back(exported, tmp_path / "back", lambda name, values: change(values) if name == tile else values)
    with pytest.raises(ValueError, match=f"{tile}.*({cause})"):
        analogbnn.measured(exported[0], folder)
    (folder / tile).unlink()
    with pytest.raises(ValueError, match=f"lacks {tile}"):
        analogbnn.measured(exported[0], folder)


def test_a_square_tile_that_is_transposed_is_refused(tmp_path):
    chip = analogbnn.deploy(nn.Linear(20, 20), PCM, calibration=TYPICAL)
    analogbnn.export(chip, tmp_path, NEW)
    with pytest.raises(ValueError, match="transposed"):
        analogbnn.measured(chip, read_back((chip, tmp_path), tmp_path / "back", lambda _, values: values.T))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(",", ";").replace(".", ",").encode(),
        lambda text: ("Chip 7, read back\n\n" + text).replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        lambda text: (text.replace("\n", ",\n") + ",,\n\n").encode("utf-8-sig"),
        lambda text: pd.read_csv(io.StringIO(text), header=None, dtype=str).to_csv().encode(),
        lambda text: pd.read_csv(io.StringIO(text), header=None, dtype=str).to_csv(index=False).encode(),
        lambda text: "".join(f"WL{k},{line}\n" for k, line in enumerate(text.splitlines())).encode(),
    ],
)
def test_maps_read_the_same_as_spreadsheets_save_them(exported, tmp_path, saved):
    shutil.copytree(exported[1] / "targets", folder := tmp_path / "back")
    clean = analogbnn.measured(exported[0], folder)
    for path in [*folder.iterdir()]:
        content = saved(path.read_text())
        path.unlink()
        path.with_name(path.name.upper()).write_bytes(content)
    assert torch.equal(analogbnn.measured(exported[0], folder)(NEW), clean(NEW))


def test_the_budget_names_the_tile_and_column_that_are_at_fault(exported, tmp_path):
    def with_a_dead_column(name, values):
        if name == "1_2_g0_s0_r1_c0.plus.csv":
            values[:, 5] = 0
        return values

    real = analogbnn.measured(exported[0], read_back(exported, tmp_path / "back", with_a_dead_column))
    result = analogbnn.study(mlp(), NEW, calibration=TYPICAL, chip=real, **QUICK)
    worst = result.summary["measured"][0]
    assert (worst["name"], worst["columns"][0]) == ("1_2_g0_s0_r1_c0", 5) and worst["share"] > 0.95
    assert result.causes["conductances off their targets"] > 0.9 * result.analog.comparison.outputs.distance
    assert "most of it in tile 1_2_g0_s0_r1_c0" in analogbnn.write_report(result, tmp_path / "report").read_text()


def test_a_connected_chip_is_judged_and_recalibrated_and_its_faults_stay_unexplained(exported):
    chip, model, tiles = exported[0], mlp(), HOST["Tiles"](exported[1])
    tiles.conductances = {name: with_gain_errors(name, each) for name, each in tiles.conductances.items()}
    real = analogbnn.connected(chip, tiles.read)
    result = analogbnn.study(model, NEW, calibration=TYPICAL, chip=real, **QUICK)
    assert result.record(ERROR_BUDGET).unexplained > 0.8 * result.analog.comparison.outputs.distance > 0.005
    assert error(analogbnn.recalibrated(real, TYPICAL), model) < 0.1 * error(real, model)
    assert "output noise" not in result.causes
    with pytest.raises(ValueError, match="no file holds them"):
        analogbnn.save_chip(real, exported[1] / "real.h5")


def test_tiles_that_the_function_lacks_stay_simulated(exported):
    chip, tiles, asked = exported[0], HOST["Tiles"](exported[1]), []
    only = {"1_2_g0_s0_r0_c0": tiles.read}

    def read(name, codes):
        answer = only[name](name, codes)
        asked.append(name)
        return answer

    assert error(analogbnn.connected(chip, read), mlp()) < 1.2 * error(chip, mlp()) and {*asked} == {*only}
    with pytest.raises(ValueError, match="none of this chip's tiles"):
        analogbnn.connected(chip, lambda *_: None)


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        (lambda _, codes: codes[:, :3], r"shape \(300, 3\)"),
        (lambda _, codes: 1 / 0, "ZeroDivisionError"),
        (lambda _, codes: {}["port"], "KeyError"),
        (lambda _, codes: np.full((len(codes), 16), 255), "signed, from -127 to 127"),
        (lambda _, codes: np.full((len(codes), 16), np.nan), "NaN"),
    ],
)
def test_a_wrong_answer_of_a_tile_is_named(exported, read, cause):
    with pytest.raises(ValueError, match=f"tile 0_0_g0_s0_r0_c0.*{cause}"):
        analogbnn.connected(exported[0], read)(NEW)


def test_an_aged_chip_is_the_one_that_is_deployed_at_that_age_and_leaves_the_new_one():
    model, hardware = mlp(), Hardware(drift_compensation=False)
    new, old = (analogbnn.deploy(model, PCM, hardware.replace(age=age), TYPICAL, optimise=True) for age in (None, 3e7))
    later = analogbnn.aged(new, 3e7)
    assert torch.equal(later(NEW), old(NEW)) and error(new, model) < error(later, model) / 10
    mended = analogbnn.recalibrated(later, TYPICAL)
    assert error(mended, model) < error(later, model) / 10
    with pytest.raises(ValueError, match="last calibration"):
        analogbnn.aged(mended, 100)


def test_a_lifetime_says_when_to_recalibrate(tmp_path):
    hardware = Hardware(drift_compensation=False, output_noise=0.01)
    result = analogbnn.study(mlp(), NEW, None, PCM, hardware, TYPICAL, ages=[3e7, 1, 3600], **QUICK)
    rows = result.summary["lifetime"]["ages"]
    assert [row["age"] for row in rows] == [1, 3600, 3e7] and result.summary["lifetime"]["recalibrations"][0] == 3600
    assert rows[2]["as_it_was"]["distance"] > 10 * rows[2]["recalibrated"]["distance"]
    assert "Lifetime" in analogbnn.write_report(result, tmp_path).read_text()
