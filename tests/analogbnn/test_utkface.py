import functools
import http.server
import io
import itertools
import shutil
import tarfile
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from analogbnn.digests import digest
from analogbnn.zoo import utkface
from analogbnn.zoo.datasets.sources import Download, decoded
from devices.files import sha256


def jpeg(seed):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(60, 60, 3), dtype=np.uint8)).save(file, "JPEG")
    return file.getvalue()


@pytest.fixture
def faces(tmp_path, monkeypatch):
    """60 images of noise, each under two names with different ages."""
    monkeypatch.delenv("ANALOGBNN_DATA", raising=False)
    folder = tmp_path / "faces"
    folder.mkdir()
    for k in range(120):
        (folder / f"{k + 1}_0_0_2017.jpg.chip.jpg").write_bytes(jpeg(k % 60))
    return folder


def assert_disjoint(data):
    train, validation, test = (
        {x.numpy().tobytes() for x in part.inputs} for part in (data.train, data.validation, data.test)
    )
    assert not (train & test or train & validation or validation & test)


def test_no_image_is_on_two_sides(faces):
    data = utkface.load_utkface(faces)
    assert_disjoint(data)
    ages = torch.cat([part.targets for part in (data.train, data.validation, data.test)])
    assert sorted(ages.flatten().tolist()) == list(range(1, 121))


def test_folders_nested_copies_and_archives_give_the_same_data(faces, tmp_path, monkeypatch):
    expected = digest([utkface.load_utkface(faces)])
    nested = tmp_path / "root" / "utkface"
    shutil.copytree(faces, nested / "a" / "b")
    (nested / "z").mkdir()
    (nested / "z" / "1_0_0_2017.jpg.chip.jpg").write_bytes(jpeg(999))
    (nested / "._1_0_0_2017.jpg").write_bytes(b"resource fork")
    archives = [shutil.make_archive(tmp_path / "packed", kind, faces) for kind in ("zip", "gztar")]
    for place in (nested, nested.parent, *map(type(faces), archives)):
        assert digest([utkface.load_utkface(place)]) == expected
    monkeypatch.setenv("ANALOGBNN_DATA", str(nested.parent))
    assert digest([utkface.load_utkface(None)]) == expected


def test_bad_data_is_named(faces, tmp_path):
    archive = type(faces)(shutil.make_archive(tmp_path / "cut", "gztar", faces))
    archive.write_bytes(archive.read_bytes()[:30_000])
    (faces / "7_1_1_cut.jpg").write_bytes(jpeg(0)[:900])
    (tmp_path / "empty").mkdir()
    for place, cause in (
        (faces, "7_1_1_cut.jpg: the image is corrupt"),
        (archive, "cut.tar.gz: it cannot be read"),
        (tmp_path / "empty", "no UTKFace images"),
        (tmp_path / "absent", "no such file"),
    ):
        with pytest.raises(ValueError, match=cause):
            utkface.load_utkface(place)


@pytest.fixture
def mirror(faces, tmp_path, monkeypatch, empty_cache):
    """Serves the faces on loopback, and returns a function that points the loader at a file there."""
    with tarfile.open(tmp_path / "faces.tar.gz", "w:gz") as tar:
        tar.add(faces, "UTKFace")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def point_at(name, checksum=None):
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        download = Download(url, f"sha256:{checksum or sha256(tmp_path / 'faces.tar.gz')}")
        monkeypatch.setattr(utkface, "SOURCE", replace(utkface.SOURCE, files={"UTKFace.tar.gz": download}))

    yield point_at
    server.shutdown()
    server.server_close()


def test_it_downloads_after_showing_the_terms_and_again_only_if_the_copy_is_damaged(mirror, faces, empty_cache):
    mirror("faces.tar.gz")
    expected, copy = digest([utkface.load_utkface(faces)]), empty_cache / "data" / "utkface" / "UTKFace.tar.gz"
    for _ in range(2):
        with pytest.warns(UserWarning, match="non-commercial"):
            assert digest([utkface.load_utkface(None)]) == expected
        whole = copy.read_bytes()
        copy.write_bytes(whole[:-100])
    copy.write_bytes(whole)
    mirror("gone")
    assert digest([utkface.load_utkface(None)]) == expected


@pytest.mark.parametrize(
    ("name", "checksum", "cause"), [("gone", None, "HTTP"), ("faces.tar.gz", "0" * 64, "checksum")]
)
def test_a_failed_download_says_how_to_get_the_data(mirror, empty_cache, name, checksum, cause):
    mirror(name, checksum)
    with pytest.raises(ValueError, match=f"{cause}.*`data`"):
        utkface.load_utkface(None)
    assert not [path for path in empty_cache.rglob("*") if path.is_file()]


@pytest.mark.real_data
def test_the_real_images_are_split_by_content():
    data = utkface.load_utkface(None)
    assert len(data.train) + len(data.validation) + len(data.test) == 23_708
    assert_disjoint(data)


@pytest.mark.real_data
def test_a_short_real_run_learns_and_a_gaussian_chip_is_equivalent(run):
    summary = run("deploy", "--model", "utkface", "--device", "gaussian", "--ideal", "--epochs", 3, "--samples", 160)
    assert summary["software"]["mae"] < 11  # always guessing the median gives 15
    assert summary["outputs"]["verdict"] == "equivalent"


def test_decoded_data_is_kept_until_a_file_changes_or_the_copy_is_damaged(tmp_path, empty_cache):
    (source := tmp_path / "source").write_bytes(b"a")
    counter = itertools.count()

    def number():
        return int(decoded(source, "sample", lambda _: {"n": torch.tensor(next(counter))})["n"])

    assert [number(), number()] == [0, 0]
    source.write_bytes(b"ab")
    assert [number(), number()] == [1, 1]
    (empty_cache / "decoded" / "sample.safetensors").write_bytes(b"cut")
    assert number() == 2
