"""Where downloads and trained networks are kept."""

import hashlib
import os
from functools import cache
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("ANALOGBNN_CACHE") or platformdirs.user_cache_dir("analogbnn")).expanduser()


@cache
def source_digest() -> str:
    """What other code computed is stale."""
    digest = hashlib.sha256()
    for package in ("analogbnn", "crossbar", "devices"):
        for path in sorted((Path(__file__).parents[1] / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()
