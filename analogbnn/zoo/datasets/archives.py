"""The files in a folder tree and in its archives. Nothing is unpacked to disk."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from devices.errors import InputError

MAX_MEMBER_BYTES = 64 << 20
_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# zipfile raises RuntimeError for a password, and for a compression that it does not know.
_UNREADABLE = tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError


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
