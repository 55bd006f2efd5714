"""The manual agrees with the product."""

import inspect
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import analogbnn
import crossbar
import devices
from analogbnn.zoo import MODELS
from devices.extras import EXTRAS

# run_export.py needs an export, and has tests of its own.
EXAMPLES = sorted(path for path in Path(__file__).parents[2].glob("examples/*.py") if path.name != "run_export.py")


@pytest.mark.slow
def test_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for code in (code for code in page.blocks("python") if code not in page.files.values()):
        if "aihwkit" in code:
            pytest.importorskip("aihwkit", reason="aihwkit is not installed")
        exec(code, {})
        assert capsys.readouterr().out or [*tmp_path.iterdir()]


# An example that is a file is run by the commands that use it.
test_python_examples_run.applies = lambda page: {*page.blocks("python")} - {*page.files.values()}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_example_programs_run(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(example)
    assert capsys.readouterr().out


def test_links_lead_somewhere_and_each_example_file_is_used(page):
    assert [link for link in re.findall(r"\]\(([^)#:]+)\)", page.text) if not (page.path.parent / link).exists()] == []
    assert {*page.blocks("toml")} <= {*page.files.values()}
    uses = " ".join([*page.commands, *page.blocks("diff")])
    assert [name for name in page.files if re.split(r"[/.]", name)[-2] not in uses] == []


def test_every_hardware_setting_model_and_page_is_listed(pages):
    settings = [*crossbar.Hardware.model_fields, *dict(crossbar.Hardware().cost)]
    assert [name for name in settings if not re.search(rf"`\[?{name}\]?`", pages["docs/hardware.md"].text)] == []
    assert [name for name in MODELS if f"`{name}`" not in pages["docs/models.md"].text] == []
    assert [name for name in pages if f"({name})" not in pages["README.md"].text] == ["README.md"]


def test_the_api_page_has_each_export_with_its_signature_and_nothing_else(pages):
    def call(package, name):
        thing = getattr(package, name)
        if hasattr(thing, "model_fields"):  # these have a table of their own
            return f"{package.__name__}.{name}"
        parameters = (each.replace(annotation=each.empty) for each in inspect.signature(thing).parameters.values())
        return f"{package.__name__}.{name}{inspect.Signature([*parameters])}"

    exported = {call(package, name) for package in (analogbnn, crossbar, devices) for name in package.__all__}
    assert {*re.findall(r"^\| `([^`]+)`", pages["docs/api.md"].text, re.MULTILINE)} == exported


def test_the_validation_page_names_tests_that_exist(pages, root):
    named = re.findall(r"`(\w+/test_\w+\.py)`", pages["docs/validation.md"].text)
    assert named and [name for name in named if not (root / "tests" / name).exists()] == []


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extras_command_is_the_documented_one_and_installs_what_it_declares(pages, root, extra):
    declared = tomllib.loads((root / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert declared.keys() - {"dev", "docs"} == EXTRAS.keys()
    assert (command := EXTRAS[extra][1]) in pages["docs/install.md"].commands
    assert all(requirement.partition(";")[0] in command for requirement in declared[extra])


def test_the_citation_is_of_this_version(root):
    version = tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
    assert f"\nversion: {version}\n" in (root / "CITATION.cff").read_text()


@pytest.mark.slow
def test_the_site_has_every_page_and_each_exports_docstring(pages, root, tmp_path):
    pytest.importorskip("sphinx", reason="the docs extra is not installed")
    command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "--conf-dir", "docs", ".", tmp_path]
    subprocess.run(command, cwd=root, check=True)
    assert [name for name in pages if not (tmp_path / name).with_suffix(".html").exists()] == []
    reference = (tmp_path / "docs" / "docstrings.html").read_text(encoding="utf-8")
    exports = [f"{package.__name__}.{name}" for package in (analogbnn, crossbar, devices) for name in package.__all__]
    assert [name for name in exports if f'id="{name}"' not in reference] == []
