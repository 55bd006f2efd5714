"""A data set's files: finding or downloading them, reading archives in place, and keeping what is slow to decode."""

import contextlib
import lzma
import os
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import pooch
import torch

from analogbnn.cache import cache_folder, file_key
from analogbnn.training.checkpoint import load_checkpoint, save_checkpoint
from devices.errors import InputError

MAX_MEMBER_BYTES = 64 << 20
_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# zipfile raises RuntimeError for a password, and for a compression that it does not know.
_UNREADABLE = tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError
Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # as "sha256:..."


@dataclass(frozen=True)
class Source:
    name: str
    terms: str
    files: dict[str, Download]


def locate(source: Source, given: Path | None) -> Path:
    """The path that the user gave, else $ANALOGBNN_DATA/<name>/, else the cache, which is filled if need be."""
    if given is not None:
        if not given.exists():
            raise InputError(f"{given}: there is no such file or folder")
        return given / source.name if (given / source.name).is_dir() else given
    if (root := os.environ.get("ANALOGBNN_DATA")) and (Path(root) / source.name).is_dir():
        return Path(root) / source.name
    folder = cache_folder() / "data" / source.name
    # A copy that has been cut short or changed since its download is fetched again.
    missing = {name: each for name, each in source.files.items() if not _is_whole(folder / name, each.checksum)}
    if missing:
        warnings.warn(f"{source.name} is being downloaded into {folder}. {source.terms}", stacklevel=2)
    for name, download in missing.items():
        try:
            pooch.retrieve(download.url, download.checksum, fname=name, path=folder)
        except (OSError, ValueError) as error:
            wrong = isinstance(error, ValueError) and "hash" in str(error)
            reason = "its checksum is wrong" if wrong else getattr(error, "strerror", None) or type(error).__name__
            raise InputError(
                f"the {source.name} data set was not found, and its download failed ({reason}). Fetch {download.url} "
                f"and pass its place as `data`, or put it in $ANALOGBNN_DATA/{source.name}/."
            ) from None
    return folder


def _is_whole(path: Path, checksum: str) -> bool:
    algorithm, _, expected = checksum.partition(":")
    return path.is_file() and pooch.file_hash(path, algorithm) == expected


class Member(NamedTuple):
    name: str
    place: str  # for messages
    content: bytes


def members(root: Path, wanted: Callable[[str], bool]) -> Iterator[Member]:
    """Each file under `root` whose base name is wanted, in a fixed order. Hidden files are left out."""
    for path in sorted(root.rglob("*")) if root.is_dir() else [root]:
        if path.name.startswith(".") or not path.is_file():
            continue
        try:
            for inner, file in _opened(path):
                name = PurePosixPath(inner).name or path.name
                if not name.startswith(".") and wanted(name):
                    place = f"{path}{inner and f': {inner}'}"
                    content = file.read(MAX_MEMBER_BYTES + 1)
                    if len(content) > MAX_MEMBER_BYTES:
                        raise InputError(f"{place}: it is larger than the limit of {MAX_MEMBER_BYTES >> 20} MiB")
                    yield Member(name, place, content)
        except _UNREADABLE as error:
            raise InputError(f"{path}: it cannot be read ({error}); replace or remove it") from None


def _opened(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if path.name.lower().endswith(_TAR_ENDINGS):
        with tarfile.open(path) as tar:
            for entry in tar:
                if entry.isfile() and (file := tar.extractfile(entry)):
                    yield entry.name, file
            while tar.fileobj.read(1 << 20):  # gzip's checksum is at its very end, which tarfile does not reach
                pass
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for name in sorted(name for name in archive.namelist() if not name.endswith("/")):
                with archive.open(name) as file:
                    yield name, file
    else:
        with path.open("rb") as file:
            yield "", file


def one_file(root: Path, wanted: Callable[[str], bool], what: str) -> Member:
    """The first file whose name, in lower case, is wanted."""
    if (member := next(members(root, lambda name: wanted(name.lower())), None)) is None:
        raise InputError(f"{root}: {what} is not there")
    return member


def decoded(root: Path, name: str, decode: Callable[[Path], Tensors]) -> Tensors:
    """`decode(root)`. It is done again if the product, or a file's name, size or time, has changed,
    or the kept copy is damaged."""
    files = [
        (str(path), path.stat()) for path in sorted((root.resolve(), *root.resolve().rglob("*"))) if path.is_file()
    ]
    listing = repr([(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in files])
    record = {"files": file_key(listing)}
    kept = cache_folder() / "decoded" / f"{name}.safetensors"
    with contextlib.suppress(OSError, ValueError):
        tensors, stored = load_checkpoint(kept)
        if stored == record:
            return tensors
    tensors = decode(root)
    with contextlib.suppress(OSError):  # without room for it, the next run decodes again
        save_checkpoint(kept, tensors, record)
    return tensors
