"""The checkpoint file: safetensors, with a version, a record in JSON and a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from devices.errors import InputError
from devices.files import write_whole

_FORMAT, _VERSION = "analogbnn-checkpoint", "1"


def save_checkpoint(path: Path, tensors: dict[str, torch.Tensor], record: dict[str, Any]) -> None:
    # safetensors refuses tensors that share memory, as tied weights do.
    tensors = {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format) for name, value in tensors.items()
    }
    text = json.dumps(record)
    metadata = {"format": _FORMAT, "version": _VERSION, "record": text, "sha256": _checksum(tensors, text)}
    write_whole({path: safetensors.torch.save(tensors, metadata)})


def load_checkpoint(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path}: the cached network is corrupt, or it is no checkpoint of analogbnn ({error}); if it is one, "
            "delete it to train again"
        ) from None
    if metadata.get("format") != _FORMAT:
        raise InputError(f"{path}: it is no checkpoint of analogbnn; give another `checkpoint`")
    if metadata.get("version") != _VERSION:
        raise InputError(f"{path}: its version is {metadata.get('version')!r}, and this release reads {_VERSION}")
    if metadata.get("sha256") != _checksum(tensors, metadata.get("record", "")):
        raise InputError(f"{path}: the cached network is corrupt (its checksum is wrong); delete it to train again")
    return tensors, json.loads(metadata["record"])


def _checksum(tensors: dict[str, torch.Tensor], record: str) -> str:
    digest = hashlib.sha256(record.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
