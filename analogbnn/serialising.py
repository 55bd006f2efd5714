"""Results as the plain values that JSON holds."""

import math
import platform
from dataclasses import fields, is_dataclass
from importlib import metadata
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, TypeAdapter

_Record = TypeVar("_Record")


def plain(value: Any, is_strict: bool = True) -> Any:
    """Dicts, lists and Python's own scalars. In strict JSON, a number that is not finite becomes None."""
    if isinstance(value, BaseModel):
        return plain(value.model_dump(mode="json"), is_strict)
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name), is_strict) for field in fields(value)}
    if isinstance(value, dict):
        return {key: plain(each, is_strict) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist(), is_strict)
    if isinstance(value, list | tuple):
        return [plain(each, is_strict) for each in value]
    return None if is_strict and isinstance(value, float) and not math.isfinite(value) else value


def restored(kind: type[_Record], values: Any) -> _Record:
    """From what `plain` made of it, not strictly."""
    return TypeAdapter(kind).validate_python(values)


def versions(*packages: str) -> dict[str, str]:
    installed = {name: metadata.version(name) for name in ("analogbnn", "numpy", "scipy", *packages)}
    return installed | {"python": platform.python_version(), "processor": platform.machine()}
