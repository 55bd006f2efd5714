"""Installing and extending the project as the manual says, on copies of it."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
PACKAGES = "analogbnn", "calibration_data", "crossbar", "devices"
QUICK = "--epochs 1 --samples 5 --inputs 5"


@pytest.fixture
def copy(root, tmp_path):
    for name in PACKAGES:  # with the compiled kernels, to save time
        shutil.copytree(root / name, tmp_path / "copy" / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(root / name, tmp_path / "copy")
    return tmp_path / "copy"


def shell(command, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, shell=True, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE).stdout


def own_files(folder):
    found = (path for name in PACKAGES for path in (folder / name).rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in found if path.is_file()}


def test_each_way_of_installing_brings_every_file_and_runs_elsewhere(pages, copy, tmp_path):
    shell("git init -q && git add . && git -c user.name=test -c user.email=test@example.org commit -qm copy", copy)
    commands = [command for command in pages["docs/install.md"].commands if command.startswith("pip")]
    ways = [command for command in commands if not re.search(r">=|\[", command)]
    assert len(ways) == 3
    for number, command in enumerate(ways):
        site = tmp_path / f"site{number}"
        shell(command.replace("pip install", f"pip install --no-deps --target {site}"), copy)
        assert own_files(site) == own_files(copy) and [*site.glob("*.dist-info/licenses/LICENSE")]
    for command in {*commands} - {*ways}:
        if not re.search("aihwkit|triton", command) or (sys.platform, platform.machine()) == ("linux", "x86_64"):
            shell(command.replace("pip install", "pip install --no-deps --dry-run"), copy)

    (away := tmp_path / "away").mkdir()
    for command in (
        f"deploy {QUICK} --out deploy",
        f"fit {site}/calibration_data/ecram.h5 --family gaussian --out fit",
        f"stress --shape mtj --width 2 --depth 1 --seeds 1 {QUICK} --out stress",
    ):
        shell(f"{site}/bin/analogbnn {command}", away, PYTHONPATH=site)
    assert len([*away.glob("*/report.html")]) == 3 and own_files(site) == own_files(copy)
    assert str(site).encode() in shell("python -c 'import crossbar; print(crossbar.__file__)'", away, PYTHONPATH=site)


def test_a_shape_a_format_an_effect_a_model_and_an_analysis_each_take_one_file(pages, copy):
    page = pages["docs/extending.md"]
    for name, code in page.files.items():
        (copy / name).parent.mkdir(exist_ok=True)
        (copy / name).write_text(code)
    for change in "".join(page.blocks("diff")).split("--- ")[1:]:
        name, _, hunks = change.partition("\n")
        for hunk in hunks.split("@@\n"):
            text, lines = (copy / name).read_text(), hunk.splitlines(keepends=True)
            before = "".join(line[1:] for line in lines if line[0] == " ")
            assert text.count(before) == 1
            (copy / name).write_text(text.replace(before, "".join(line[1:] for line in lines)))
    shell(f"ruff check {' '.join(PACKAGES)}", copy)
    for command in page.commands:
        if not command.startswith(("make", "pytest")):
            shell(command, copy, PYTHONPATH=copy)
    shape, reads, broken, wine, largest = (
        json.loads((copy / "results" / name / "summary.json").read_text())
        for name in ("stress", "fit", "broken", "wine", "largest")
    )
    assert len(page.files) == 5 and shape["rows"][0]["shape"] == "triangular:0.2"
    assert reads["states"][0]["mean"] == pytest.approx(10e-6)
    assert next(iter(broken["causes"])) == "open cells"
    assert wine["analog"]["accuracy"] > 0.8
    assert largest["largest_layer"] == max(largest["layers"], key=lambda layer: layer["tiles"])["name"]
