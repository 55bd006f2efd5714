"""What release 0.1.0 offered and stored still works.

The files in samples/0.1.0 were written by running this module, `python tests/release/test_release.py FOLDER`, on that
release (commit eb72b92). They are never written again: a later release gets a folder of its own.
"""

import contextlib
import dataclasses
import inspect
import json
import sys
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
import typer
from torch import nn

import analogbnn
import crossbar
import devices
from analogbnn.cli.app import app, main

RELEASE = Path(__file__).parents[1] / "samples" / "0.1.0"
QUICK = "--epochs 1 --samples 4 --inputs 4"
COMMANDS = {
    "deploy": f"deploy {QUICK} --budget --chips 2 --train-for-device --rank hidden1=4 --analog hidden*",
    "deploy regression": f"deploy {QUICK} --model regression --ideal",
    "fit": "fit {folder}/reads.csv --interval 0.1",
    "stress": f"stress {QUICK} --shape mtj --width 2 --depth 1 --seeds 2 --workers 1",
    "sweep": "sweep {folder}/sweep.toml --workers 1",
}
SWEEP = """model = "regression"
{mapping}epochs = 1
samples = 4
inputs = 4
[hardware]
adc_bits = [4, 8]
[find]
smallest = "adc_bits"
against = "off"
"""
CHIPS = {
    "tunable": ("mtj", {"rows": 3, "slices": 2, "column_scaling": True}),
    "intrinsic": ("pcm", {"age": 1e4, "read_interval": 1.0, "correlation_time": 5.0}),
}


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.lstm = nn.Embedding(5, 4, padding_idx=0), nn.LSTM(4, 2, batch_first=True)
        self.grouped, self.head = nn.Conv1d(2, 4, 2, groups=2), nn.Linear(8, 3)

    def forward(self, tokens):
        return self.head(self.grouped(self.lstm(self.words(tokens))[0].mT).flatten(1))


TOKENS = torch.tensor([[1, 2, 3], [4, 0, 1], [2, 2, 4]])


def bayesian(seed):
    torch.manual_seed(seed)
    return analogbnn.to_bayesian(Mixed().double(), rank={"head": 2}, seed=seed).eval()


def chip(name, seed):
    device, settings = CHIPS[name]
    return analogbnn.deploy(bayesian(seed), devices.load(device), crossbar.Hardware(**settings), TOKENS, seed)


def signatures():
    def described(thing):
        parameters = inspect.signature(thing).parameters.values()
        return [
            [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
            for each in parameters
        ]

    packages = analogbnn, crossbar, devices
    return {f"{each.__name__}.{name}": described(getattr(each, name)) for each in packages for name in each.__all__}


def default_of(option):
    """An option that has become repeatable has its one default in a tuple."""
    default = option.default[0] if isinstance(option.default, tuple) else option.default
    return json.loads(json.dumps(default, default=str))


def flags():
    group = typer.main.get_command(app)
    return {
        name: {
            flag: {
                "default": default_of(option),
                "switch": getattr(option, "is_flag", False),
            }
            for option in command.params
            for flag in option.opts
        }
        for name, command in {"": group, **group.commands}.items()
    }


def keys_of(content, prefix=""):
    if isinstance(content, list):
        return {key for each in content for key in keys_of(each, f"{prefix}[]")}
    if not isinstance(content, dict):
        return set()
    return {key for name, each in content.items() for key in (f"{prefix}/{name}", *keys_of(each, f"{prefix}/{name}"))}


def summary_of(name, folder, mapping=""):
    np.savetxt(folder / "reads.csv", np.random.default_rng(0).normal(10, 0.1, 200), header="G (uS)", comments="")
    (folder / "sweep.toml").write_text(SWEEP.format(mapping=mapping))
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*COMMANDS[name].format(folder=folder).split(), "--out", str(folder / "out")])
    return json.loads((folder / "out" / "summary.json").read_text())


def datasets(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {name: list(file[name].shape) for name in names if isinstance(file[name], h5py.Dataset)}


def result_fields():
    network = bayesian(0)
    comparison = analogbnn.compare(network, network, TOKENS, 4, analogbnn.Classification())
    results = {
        "compare": comparison,
        "compare.outputs": comparison.outputs,
        "diagnose": analogbnn.diagnose(network, TOKENS, devices.load("mtj"))["head.A"],
        "pac_bayes": analogbnn.pac_bayes(network, 0.1, 100),
    }
    return {name: [field.name for field in dataclasses.fields(result)] for name, result in results.items()}


def record(target):
    target.mkdir(parents=True)
    found = {"signatures": signatures(), "flags": flags(), "fields": result_fields()}
    found |= {"keys": {}, "datasets": {}, "outputs": {}}
    for name in COMMANDS:
        with tempfile.TemporaryDirectory() as folder:
            summary, out = summary_of(name, Path(folder)), Path(folder, "out")
            found["keys"][name] = sorted(keys_of(summary))
            if (out / "samples.h5").exists():
                found["datasets"][name] = datasets(out / "samples.h5")
    for name, network in {"bayesian": bayesian(0), **{name: chip(name, 0) for name in CHIPS}}.items():
        network(TOKENS)
        state = {key: value.clone().contiguous() for key, value in network.state_dict().items()}
        safetensors.torch.save_file(state, target / f"{name}.safetensors")
        if name == "intrinsic":
            analogbnn.save_chip(network, target / "chip.h5")
        found["outputs"][name] = network(TOKENS).tolist()
    (target / "record.json").write_text(json.dumps(found, separators=(",", ":")).replace(']],"', ']],\n"') + "\n")


@pytest.fixture(scope="module")
def released():
    return json.loads((RELEASE / "record.json").read_text())


def test_every_export_takes_the_arguments_that_it_took(released):
    now = signatures()
    cost = next(each for each in now["crossbar.Hardware"] if each[0] == "cost")
    cost[2] = cost[2].partition(", node=")[0] + ")"  # its default has gained settings, after those that it had
    changed = {"output_noise": "None", "input_scaling": "'fixed'", "unsigned_inputs": "False"}  # in CHANGELOG.md
    for each in now["crossbar.Hardware"]:
        each[2] = changed.get(each[0], each[2])
    next(each for each in now["devices.Device"] if each[0] == "version")[2] = "1"  # a new card has the newest format
    for name, before in released["signatures"].items():
        before = [each for each in before if each[0] != "data"]  # a task's, which the manual said to leave out
        positional = [each for each in before if each[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[name][: len(positional)] == positional, name
        assert [each for each in before if each not in now[name]] == [], name
        assert [each for each in now[name] if each not in before and each[2] is None] == [], name


def test_every_result_has_the_fields_that_it_had(released):
    now = result_fields()
    assert {name: now[name][: len(fields)] for name, fields in released["fields"].items()} == released["fields"]


def test_every_flag_is_there_with_its_default(released):
    now = flags()
    assert now["deploy"]["--samples"]["default"] is None  # as many as the verdict needs
    now["deploy"]["--samples"]["default"] = 100
    assert {name: {flag: now[name][flag] for flag in each} for name, each in released["flags"].items()} == released[
        "flags"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_every_key_of_a_summary_and_every_sample_is_there(released, name, tmp_path):
    assert {*released["keys"][name]} - keys_of(summary_of(name, tmp_path)) == set()
    if name in released["datasets"]:
        assert released["datasets"][name].items() <= datasets(tmp_path / "out" / "samples.h5").items()


@pytest.mark.parametrize("name", ["bayesian", *CHIPS])
def test_a_stored_state_dict_goes_on_where_it_stopped(released, name):
    network = bayesian(1) if name == "bayesian" else chip(name, 1)
    network.load_state_dict(safetensors.torch.load_file(RELEASE / f"{name}.safetensors"))
    np.testing.assert_allclose(network(TOKENS).detach(), released["outputs"][name], atol=1e-5)


def test_a_stored_chip_goes_on_where_it_stopped(released):
    loaded = analogbnn.load_chip(RELEASE / "chip.h5", Mixed().double())
    np.testing.assert_allclose(loaded(TOKENS), released["outputs"]["intrinsic"], atol=1e-5)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
        record(Path(sys.argv[1]))
