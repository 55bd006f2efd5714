"""A data set that is slow to decode, kept in the cache."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import torch

from analogbnn.cache import cache_folder, file_key
from analogbnn.training.checkpoint import load_checkpoint, save_checkpoint

Tensors = dict[str, torch.Tensor]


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
