"""Kills, a full disk, damaged files and jobs at once: nothing finished is lost, and nothing half written is trusted."""

import errno
import io
import json
import os
import random
import resource
import subprocess
import sys
import tarfile
import threading
import time
import traceback
import zipfile
from contextlib import contextmanager
from pathlib import Path

import filelock
import h5py
import pytest
from torch import nn

import analogbnn
import devices
from analogbnn.studies.grids.runner import Workers, run_points
from analogbnn.tracebacks import is_users
from analogbnn.training.checkpoint import load_checkpoint
from analogbnn.training.loop import Training
from analogbnn.zoo.catalogue import find_model
from analogbnn.zoo.datasets.sources import members
from analogbnn.zoo.trained_models import trained
from devices.files import write_whole

COMMAND = Path(sys.executable).with_name("analogbnn")
DEPLOY = ("deploy", "--epochs", "30", "--samples", "10", "--inputs", "20", "--no-optimise")


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def no_file_above(size):
    """To a program, that is a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
def test_a_killed_deployment_and_two_jobs_on_its_cache_end_as_an_undisturbed_one(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def start(cache, out):
        return subprocess.Popen(
            [COMMAND, *DEPLOY, "--out", tmp_path / out], env=os.environ | {"ANALOGBNN_CACHE": str(tmp_path / cache)}
        )

    undisturbed = start("alone", "expected")
    with start("shared", "first") as killed:
        while not [*tmp_path.glob("shared/networks/*.safetensors")]:
            assert killed.poll() is None
            time.sleep(0.005)
        time.sleep(random.Random(0).uniform(0, 0.2))
        killed.kill()
    assert not (tmp_path / "first").exists()
    assert [job.wait() for job in (start("shared", "first"), start("shared", "second"), undisturbed)] == [0, 0, 0]
    found = [json.loads((tmp_path / out / "summary.json").read_text()) for out in ("expected", "first", "second")]
    assert found[0] | {"seconds": 0} == found[1] | {"seconds": 0} == found[2] | {"seconds": 0}


def test_a_second_job_says_that_it_waits_and_trains_nothing(empty_cache):
    model, said = find_model("regression"), []
    job = model, model.load(None), model.training.replace(epochs=1)
    trained(*job)
    (stored,) = empty_cache.glob("networks/*.safetensors")
    lock = filelock.FileLock(stored.with_suffix(".lock"), thread_local=False)
    (other := threading.Thread(target=lock.acquire)).start(), other.join()
    trained(*job, lambda label, *_: (said.append(label), threading.Timer(0.05, lock.release).start()))
    assert {label.split()[0] for label in said} == {"Waiting"}


@pytest.mark.slow
@pytest.mark.in_full
def test_a_full_disk_keeps_the_earlier_results_and_the_cache(run, tmp_path, empty_cache, capsys):
    from analogbnn.cli.app import main

    quick = ["deploy", "--epochs", "1", "--samples", "5", "--inputs", "5", "--ideal", "--out", str(tmp_path / "out")]
    run(*quick[:-2])
    before = files_in(tmp_path)
    for more, file in ((["--device", "ecram"], "report.html"), (["--seed", "1"], "ANALOGBNN_CACHE")):
        with no_file_above(100_000), pytest.raises(SystemExit, match="2"):
            main([*quick, *more])
        assert file in (message := capsys.readouterr().err) and "Make room" in message
        assert {path: content for path, content in files_in(tmp_path).items() if path.suffix != ".lock"} == {
            path: content for path, content in before.items() if path.suffix != ".lock"
        }


def test_no_file_is_replaced_unless_all_are_whole_and_old_drafts_go(tmp_path):
    write_whole({tmp_path / "small": b"old"})
    with no_file_above(1000), pytest.raises(OSError, match="large") as failure:
        write_whole({tmp_path / "small": b"new", tmp_path / "large": bytes(2000)})
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(tmp_path / "large"))
    assert files_in(tmp_path) == {Path("small"): b"old"}
    abandoned, current = tmp_path / ".small.00000000.part", tmp_path / ".small.11111111.part"
    abandoned.touch(), current.touch(), os.utime(abandoned, (0, 0))
    write_whole({tmp_path / "small": b"new"})
    assert current.exists() and not abandoned.exists()


def read_chip(path):
    model = nn.Linear(2, 1, bias=False)
    return analogbnn.load_chip(path, model if "v1" in path.name else nn.Sequential(nn.Linear(2, 2, bias=False), model))


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("device-v1.json", devices.load),
        ("checkpoint-v1.safetensors", load_checkpoint),
        ("chip-v1.h5", read_chip),
        ("chip-v2.h5", read_chip),
        ("chip-v3.h5", read_chip),
    ],
)
def test_a_truncated_file_is_refused_by_name(samples, tmp_path, name, read):
    whole, path = (samples / name).read_bytes().rstrip(b"\n"), tmp_path / name
    read(samples / name)
    for size in (0, len(whole) - 1, *random.Random(0).sample(range(len(whole)), 30)):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=name):
            read(path)


def test_a_truncated_point_is_computed_again(tmp_path):
    job = (lambda point: {"epochs": point.epochs}), [Training(epochs=7)], tmp_path, Workers(workers=1)
    expected, (path,) = run_points(*job), tmp_path.iterdir()
    for size in range(len(whole := path.read_bytes())):
        path.write_bytes(whole[:size])
        assert run_points(*job) == expected and path.read_bytes() == whole


def test_a_chip_file_cannot_name_code_to_run(samples, tmp_path):
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "chip.h5").write_bytes((samples / "chip-v2.h5").read_bytes())
    with h5py.File(tmp_path / "chip.h5", "r+") as file:
        file.attrs["model"] = f"{tmp_path / 'code.py'}:problem"
    with pytest.raises(ValueError, match="not of a built-in model"):
        analogbnn.load_chip(tmp_path / "chip.h5")
    assert not (tmp_path / "ran").exists()


def test_an_archive_writes_nothing_and_follows_no_link(tmp_path, monkeypatch):
    (folder := tmp_path / "data").mkdir()
    (tmp_path / "secret").write_text("secret")
    with zipfile.ZipFile(folder / "a.zip", "w") as archive, tarfile.open(folder / "b.tar", "w") as tar:
        for name in ("../escaped", str(tmp_path / "absolute")):
            archive.writestr(name, "inside")
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "secret")
        tar.addfile(link)
    monkeypatch.chdir(folder)
    before = files_in(tmp_path)
    assert [member.name for member in members(folder, lambda _: True)] == ["escaped", "absolute"] * 2
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("mode", ["gz", "bz2", "xz"])
def test_a_damaged_archive_is_named(tmp_path, samples, mode):
    with tarfile.open(path := tmp_path / f"data.tar.{mode}", f"w:{mode}") as tar:
        tar.add(samples, "samples")
    whole = path.read_bytes()
    for damaged in (
        whole[: len(whole) // 2],
        whole[: len(whole) // 2] + bytes(50) + whole[len(whole) // 2 + 50 :],
        whole[:-4],
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=path.name):
            list(members(path, lambda _: True))


@pytest.mark.parametrize("command", ["deploy", "stress", "sweep"])
def test_absurd_samples_are_refused_before_any_training(refused, tmp_path, empty_cache, command):
    (tmp_path / "sweep.toml").write_text(f"samples = {10**12}")
    assert "limit" in refused(command, *([tmp_path / "sweep.toml"] if command == "sweep" else ["--samples", 10**12]))
    assert not empty_cache.exists()


def test_samples_that_are_too_many_only_for_their_outputs_are_refused_before_training_too(refused, empty_cache):
    assert "limit" in refused("deploy", "--samples", 5_000_000)
    assert not empty_cache.exists()


FLIPS = """
import random, sys, torch, analogbnn
from pathlib import Path
from torch import nn

def read(path):
    head = nn.Linear(2, 1, bias=False)
    return analogbnn.load_chip(path, nn.Sequential(nn.Linear(2, 2, bias=False), head)).state_dict()

source, path = map(Path, sys.argv[1:3])
whole, expected = source.read_bytes(), read(source)
heap = whole.find(b"GCOL")
places = range(heap, heap + 200) if heap >= 0 else random.Random(0).sample(range(len(whole)), 300)
for place in places:
    path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
    try:
        found = read(path)
    except ValueError as error:
        assert path.name in str(error)
    else:
        assert heap >= 0 or all(torch.equal(found[name], expected[name]) for name in expected), place
"""


@pytest.mark.parametrize("name", ["chip-v2.h5", "chip-v3.h5"])
@pytest.mark.slow
def test_a_flipped_bit_never_hangs_and_in_version_3_changes_nothing_unseen(samples, tmp_path, name):
    subprocess.run([sys.executable, "-c", FLIPS, samples / name, tmp_path / name], check=True, timeout=200)


@pytest.mark.parametrize("name", ["results.csv", "report.html", "summary.json"])
def test_no_command_replaces_a_file_that_it_did_not_write(tmp_path, capsys, empty_cache, name):
    from analogbnn.cli.app import main

    (tmp_path / name).write_text("a,b\n" + "".join(f"{k * k},{k % 2}\n" for k in range(50)))
    (tmp_path / "sweep.toml").write_text(f'model = "csv"\ndata = "{name}"\ntarget = "b"')
    before = files_in(tmp_path)
    for command, cause in ((["sweep", str(tmp_path / "sweep.toml")], "is an input"), (["stress"], "did not write it")):
        with pytest.raises(SystemExit, match="2"):
            main([*command, "--out", str(tmp_path)])
        assert cause in capsys.readouterr().err and files_in(tmp_path) == before


def test_a_card_that_is_an_input_or_was_edited_is_not_replaced(run, tmp_path, capsys):
    from analogbnn.cli.app import main

    (tmp_path / "reads.csv").write_text("G (uS)\n" + "".join(f"{random.Random(k).gauss(10, 0.1)}\n" for k in range(50)))
    fit, card = ["fit", str(tmp_path / "reads.csv"), "--family", "gaussian"], tmp_path / "out" / "device.json"
    run(*fit), run(*fit)
    card.write_text(card.read_text().replace('"reads"', '"mine"'))
    for more, cause in ((["--card", str(card)], "is an input"), ([], "did not write it")):
        with pytest.raises(SystemExit, match="2"):
            main([*fit, *more, "--out", str(card.parent)])
        assert cause in capsys.readouterr().err and '"mine"' in card.read_text()


def test_a_tile_too_large_for_its_wires_is_refused_before_training(refused, tmp_path, empty_cache):
    (tmp_path / "wide.py").write_text(
        "import torch\ndef problem():\n    data = torch.randn(40, 600), torch.randn(40)\n"
        "    return {'model': torch.nn.Linear(600, 1), 'train': data, 'test': data}"
    )
    (tmp_path / "chip.toml").write_text('rows = "off"\nrow_resistance = 1')
    assert "at most 512" in refused(
        "deploy", "--model", f"{tmp_path}/wide.py:problem", "--hardware", tmp_path / "chip.toml"
    )
    assert not empty_cache.exists()


def test_a_file_beside_the_environment_is_the_users_and_a_library_is_not():
    def frame(path):
        return traceback.FrameSummary(path, 1, "f")

    assert is_users(frame(f"{sys.prefix}-study{os.sep}model.py")) and is_users(frame(f"{sys.prefix}{os.sep}model.py"))
    assert not any(is_users(frame(module.__file__)) for module in (h5py, json, analogbnn))
