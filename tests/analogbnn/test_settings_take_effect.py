"""A setting either takes effect or is refused."""

import subprocess
import sys
import tomllib

import pytest
import tomli_w
import torch
from torch import nn

import analogbnn
import devices
from crossbar import Array, Hardware
from crossbar.base_hardware import in_words

X = torch.randn(60, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("card", "setting"), [("pcm", "programming_error"), ("mtj", "levels")])
def test_off_switches_a_cards_figure_off(card, setting, tmp_path):
    def error(word):
        (tmp_path / "chip.toml").write_text(f'{setting} = "{word}"\nslow_noise = false')
        array = Array(X, torch.zeros(()), devices.load(card), Hardware.from_file(tmp_path / "chip.toml"))
        return (array.mean - X).std()

    assert error("Off") < 1e-5 and error("card") > 0.01


def test_a_range_cannot_be_off():
    with pytest.raises(ValueError, match="always has a conductance_range"):
        Hardware(conductance_range="off")


@pytest.mark.parametrize("hardware", [Hardware(), Hardware.ideal(levels="off", layers={"head": {"adc_bits": None}})])
def test_a_written_design_names_every_setting_and_is_read_as_itself(hardware, tmp_path):
    (tmp_path / "chip.toml").write_text(tomli_w.dumps(in_words(hardware.model_dump(mode="json"))))
    assert tomllib.loads((tmp_path / "chip.toml").read_text()).keys() == Hardware.model_fields.keys()
    assert Hardware.from_file(tmp_path / "chip.toml") == hardware


def test_a_design_that_left_out_the_defaults_has_those_of_its_time(tmp_path):
    (tmp_path / "chip.toml").write_text("# From analogbnn solve: the least energy for digits on mtj.\nadc_bits = 6\n")
    assert Hardware.from_file(tmp_path / "chip.toml").output_noise is None


@pytest.mark.parametrize("given", [{"device": "mtj"}, {"optimise": True}, {"engine": "exact"}, {"ideal": True}])
def test_a_setting_that_a_given_chip_contradicts_is_refused(given):
    model = nn.Linear(8, 3)
    chip = analogbnn.deploy(model, devices.load("pcm"), calibration=-X, engine="gaussian")
    with pytest.raises(ValueError, match=f"has its own `{next(iter(given))}`"):
        analogbnn.study(model, X, chip=chip, **given)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_named_spares_count_towards_the_memory_that_the_process_may_take():
    program = """
import resource, torch, analogbnn, devices, crossbar
resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
spares = crossbar.Hardware(row_copies=32, column_copies=64)
analogbnn.deploy(torch.nn.Linear(1024, 2048), devices.load("mtj"), spares, torch.randn(64, 1024), optimise=True)
"""
    assert "fewer spare rows" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
