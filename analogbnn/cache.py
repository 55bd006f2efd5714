"""Where downloads and earlier results are kept."""

import hashlib
import os
from functools import cache
from importlib import metadata
from pathlib import Path

import platformdirs

from analogbnn.tracebacks import PRODUCT

_LIBRARIES = "numba", "numpy", "pillow", "scipy", "torch"


def cache_folder() -> Path:
    return Path(os.environ.get("ANALOGBNN_CACHE") or platformdirs.user_cache_dir("analogbnn")).expanduser()


def file_key(content: str) -> str:
    """For the name of a kept result. `content` must stand for all that it depends on, but for the product's code."""
    return hashlib.sha256(f"{source_digest()} {content}".encode()).hexdigest()[:20]


@cache
def source_digest() -> str:
    """Of the product, and of the libraries that it computes with."""
    digest = hashlib.sha256(" ".join(map(metadata.version, _LIBRARIES)).encode())
    for package in PRODUCT:
        for path in sorted((Path(__file__).parents[1] / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
