import json
import os
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import settings
from matplotlib.figure import Figure

from analogbnn.cli.app import main
from analogbnn.stats import tally
from devices.fitting import ranking

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.register_profile("long", max_examples=500, deadline=None, database=None)  # pytest --hypothesis-profile long
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANALOGBNN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def with_less_detail(request, monkeypatch):
    """Rendering charts and the bootstraps are half of a small run's time. Charts are still built, and intervals still
    found. A Gaussian that is asked for is ranked against no other family. A test that is marked `in_full` has all that
    as a user does."""
    if not request.node.get_closest_marker("in_full"):
        monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)
        monkeypatch.setattr(tally, "RESAMPLES", 100)
        monkeypatch.setattr("devices.fitting.likelihood._RESAMPLES", 20)
        monkeypatch.setattr("devices.fitting.fitting.rank", alone_if_gaussian)


def alone_if_gaussian(histogram, family, effective):
    only = {"gaussian": ranking.CANDIDATES["gaussian"]} if family == "gaussian" else ranking.CANDIDATES
    with mock.patch.object(ranking, "CANDIDATES", only):
        return ranking.rank(histogram, family, effective)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANALOGBNN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def samples():
    """One small file for each version of each stored format."""
    return Path(__file__).parent / "samples"


@pytest.fixture
def run(tmp_path):
    """Run a command that must succeed, and return its summary. Its files are in tmp_path / "out"."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments), "--out", str(tmp_path / "out")])
        assert stop.value.code == 0
        return json.loads((tmp_path / "out" / "summary.json").read_text())

    return run_command


@pytest.fixture
def refused(tmp_path, capsys):
    """Run a command that must end as a user's mistake, and return its message."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments), "--out", str(tmp_path / "refused")])
        assert stop.value.code == 2
        assert not (tmp_path / "refused").exists()
        return capsys.readouterr().err

    return run_command
