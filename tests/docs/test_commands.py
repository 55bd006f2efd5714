"""Every command of the manual runs, at a small size. Those that install or extend are in test_copies.py."""

import importlib.util
import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from analogbnn.cli.app import main
from analogbnn.comparing.comparison import Reference
from analogbnn.training import loop
from analogbnn.training.splits import Splits

ON_PATH = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
NEEDS_DATA = (
    "utkface|mnist|sst2 |smiles|code.vae|uci|bvae|bidirectional.py shapes|relaxdata|measurements cards|benchmark"
    "|validate_c|time_commands"
)
SCRIPTS = r"scripts/(?!deploy)|^python -m|^pytest|^dask|--scheduler"
# Where a command's last option wins, these make it small.
SMALLER = {
    "analogbnn deploy": "--no-optimise",  # the demo's test optimises
    "analogbnn export": "--no-optimise",
    "scripts/deploy.py": "--no-optimise",
    "analogbnn stress": "--seeds 1 --workers 1",
    "analogbnn sweep": "--workers 1",
    "analogbnn solve": "--workers 1 --no-optimise --keep copies,samples",
    "scripts/benchmark.py": "--rounds 1 exact zeros threads gaussian training scaling calls",
    "scripts/error_rates.py": "--runs 1 needed seeds",
    "scripts/validate_chips.py": "tsinghua --chips 2",  # the other chip has a test of its own
    "scripts/compare_training_noise.py": "2",
    "analogbnn learn": "--epochs 0.5 --seeds 2",
    "scripts/ablation.py": "--epochs 1 --chips 1",
    "--seeds 3": "--seeds 1",
    "--copies 32": "--copies 4",
    "pytest": "--collect-only --quiet",  # the tests themselves run with all the others
}
# These take minutes at any size, so they are only started.
SMALLER |= dict.fromkeys(
    ("time_commands.py", "pretrained.py", "low_rank.py", "smiles", "py shapes", "vae.py score"), "--help"
)


SMALL_SWEEP = "epochs = 1\nsamples = 4\ninputs = 4\noptimise = false\n"  # other processes are out of `small`'s reach


def stage(command):
    return "real_data" if re.search(NEEDS_DATA, command) else "scripts" if re.search(SCRIPTS, command) else "commands"


def commands_of(page, wanted):
    """Less the bare names of commands, and those with a placeholder."""
    elsewhere = page.path.name == "extending.md"
    if wanted == "commands" and page.path.name in ("README.md", "results.md"):  # they are the guides' commands
        return []
    return [
        command
        for command in page.commands
        if stage(command) == wanted
        and not (command.startswith("pip") or (elsewhere and not command.startswith(("make", "pytest"))))
        and not re.fullmatch(r"analogbnn \w+|.* NAME .*", command)
    ]


@pytest.fixture
def small(monkeypatch, empty_cache):
    """Few examples, one epoch and few samples, whatever is asked for."""
    check, run_epoch, start = Splits.__post_init__, loop._run_epoch, Reference.__init__

    def few_examples(splits):
        for part, size in (("train", 120), ("lengths", 120), ("validation", 20), ("test", 20)):
            if getattr(splits, part) is not None:
                object.__setattr__(splits, part, getattr(splits, part)[:size])
        check(splits)

    monkeypatch.setattr("analogbnn.zoo.model_options.UCI_SPLITS", 2)
    monkeypatch.setattr(Splits, "__post_init__", few_examples)
    monkeypatch.setattr(loop, "_run_epoch", lambda *given: 0.0 if given[5] else run_epoch(*given))
    monkeypatch.setattr("analogbnn.comparing.rounds.ROUNDS", (4,))
    monkeypatch.setattr(Reference, "__init__", lambda *given, **more: start(*given[:3], 4, *given[4:], **more))


@pytest.fixture
def follow(page, small, root, tmp_path, monkeypatch):
    """Run the page's commands of one stage, in a folder that has its example files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "scripts").symlink_to(root / "scripts")
    for name, code in page.files.items() if page.path.name != "extending.md" else ():
        (tmp_path / name).write_text(SMALL_SWEEP + code if "[find]" in code else code)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])

    def run_all(wanted):
        with ExitStack() as servers:
            for command in commands_of(page, wanted):
                if is_possible(command):
                    more = " ".join(option for words, option in SMALLER.items() if words in command)
                    run(f"{command} {more}".strip().replace("8786", port).replace("fit.py 40", "fit.py 1"), servers)

    def run(command, servers):
        words = shlex.split(command)
        if words[0] == "analogbnn":
            with pytest.raises(SystemExit, match=r"^0$"):
                main(words[1:])
        elif words[-1] == "&":
            process = servers.enter_context(subprocess.Popen(words[:-1], env=os.environ | ON_PATH))
            servers.callback(process.terminate)
        elif words[0] == "python" and words[1].startswith("scripts/") and "|" not in words:
            monkeypatch.setattr(sys, "argv", words[1:])
            with pytest.raises(SystemExit, match=r"^0$"), torch.random.fork_rng():
                runpy.run_path(words[1], run_name="__main__")
                sys.exit(0)
        else:
            # make's recipes are these tests, and the demo; dieharder would take hours.
            command = re.sub(r"\| dieharder.*", "| head -c 4096 | od", command).replace("make ", "make --dry-run ")
            place = root if words[0] in ("make", "pytest") else tmp_path
            subprocess.run(["bash", "-o", "pipefail", "-c", command], cwd=place, env=os.environ | ON_PATH, check=True)

    return run_all


def is_possible(command):
    needs = {"--aihwkit": "aihwkit", "dask ": "distributed", "--scheduler": "distributed"}
    missing = [module for words, module in needs.items() if words in command and not importlib.util.find_spec(module)]
    return (
        not missing and not re.search("FOLDER|PYTHON", command) and ("cuda" not in command or torch.cuda.is_available())
    )


@pytest.mark.slow
def test_commands(follow):
    follow("commands")


@pytest.mark.slow
def test_scripts(follow):
    follow("scripts")


@pytest.mark.real_data
def test_commands_on_real_data(follow):
    measurements = Path(os.environ["ANALOGBNN_DATA"]) / "measurements"
    Path("measurements").symlink_to(measurements)
    Path("chips").symlink_to(measurements.parent / "chips")
    Path("relaxdata.min.tsv.gz").symlink_to(measurements / "stanford-rram" / "techC_relaxdata.min.tsv.gz")
    follow("real_data")


test_commands.applies = lambda page: commands_of(page, "commands")
test_scripts.applies = lambda page: commands_of(page, "scripts")
test_commands_on_real_data.applies = lambda page: commands_of(page, "real_data")


def test_the_readmes_commands_are_those_of_other_pages(pages):
    others = {command for name, page in pages.items() if name != "README.md" for command in page.commands}
    assert {command for command in pages["README.md"].commands if command.startswith("analogbnn")} <= others


def test_the_demo_runs(small, run, root):
    recipe = subprocess.check_output(["make", "--dry-run", "demo"], cwd=root, text=True)
    assert run(*shlex.split(re.search(r"bin/analogbnn (.*)", recipe)[1]))["model"] == "digits"
