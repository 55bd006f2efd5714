"""A hash of all that a result depends on: values, and the user's code with everything that it refers to.

Pickles cannot serve, since they name a function and do not hold it, and differ between processes for equal values.
"""

import copyreg
import dataclasses
import dis
import hashlib
import importlib.util
import re
import sys
import types
import warnings
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import nn

from analogbnn.tracebacks import PRODUCT, is_users_file

# Code that names one of these may read a file, the environment, the clock or a network, or find its names as it runs.
_REACHES_OUTSIDE = re.compile(
    r"(\w*_)?(open|urlopen|load|read)(_\w+|s|txt|mat|lines?)?|from_?(file|pretrained)|genfromtxt|memmap|imread|File"
    r"|environ|getenv|argv|input|exec|globals|__import__|import_module|datetime|requests|socket|sqlite3|subprocess"
)
_HOOKS = [name for name, value in vars(nn.Module()).items() if "_hooks" in name and isinstance(value, dict)]
_PLAIN = type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes


class _UnknownError(Exception):
    pass


def digest(values: Iterable[object]) -> str | None:
    """None, with a warning, if a change to them might not show in it."""
    total = hashlib.sha256()
    try:
        for value in values:
            _Walk(total).add(value)
    except (_UnknownError, RecursionError) as error:
        warnings.warn(f"nothing is reused from earlier runs, since a change could not be seen: {error}", stacklevel=2)
        return None
    return total.hexdigest()


class _Walk:
    def __init__(self, total: Any) -> None:
        self._total = total
        self._seen: dict[int, tuple[int, object]] = {}  # it holds each object, so that no id is used twice

    def add(self, value: object) -> None:
        if type(value) in _PLAIN:
            self._total.update(f"{value!r};".encode(errors="backslashreplace"))
        elif id(value) in self._seen:
            self._total.update(f"the same as {self._seen[id(value)][0]};".encode())
        else:
            if not isinstance(value, tuple | frozenset):  # whether equal constants are one object is chance
                self._seen[id(value)] = len(self._seen), value
            self._total.update(f"{type(value).__name__}(".encode())
            for part in self._parts(value):
                self.add(part)
            self._total.update(b")")

    def _parts(self, value: Any) -> Iterable[object]:
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_quantized:
            self._total.update(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
            return type(value), str(value.dtype), tuple(value.shape), value.requires_grad, vars(value)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._total.update(value.tobytes())
            return str(value.dtype), value.shape, np.ma.getmask(value).tolist()
        if type(value) in (tuple, list):
            return value
        if type(value) in (dict, types.MappingProxyType):
            return value.items()
        if type(value) in (set, frozenset):
            return sorted(value, key=repr)
        return _parts_of_code(value) or _parts_of_object(value)


def _parts_of_code(value: Any) -> Iterable[object] | None:
    """None for a value that is no code."""
    if isinstance(value, types.ModuleType):
        name = value.__name__
        return _without_dunders(vars(value)) if _is_users_module(name) else _name_and_version(name)
    if isinstance(value, type):
        return _parts_of_class(value)
    if isinstance(value, types.FunctionType):
        return _parts_of_function(value)
    if isinstance(value, types.CodeType):
        arguments = value.co_varnames, value.co_argcount, value.co_kwonlyargcount, value.co_flags
        return value.co_code, value.co_exceptiontable, value.co_names, value.co_consts, arguments
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, cached_property):
        return [value.func]
    return None


def _parts_of_class(kind: type) -> Iterator[object]:
    yield kind.__qualname__
    if _is_users_module(kind.__module__):
        yield kind.__bases__
        yield [*_without_dunders(vars(kind))]
    else:
        yield _name_and_version(kind.__module__)
    # Its special methods; and of a library's class, those that the user has replaced.
    functions = (each for each in vars(kind).values() if isinstance(each, types.FunctionType))
    yield [each for each in functions if is_users_file(each.__code__.co_filename)]


def _parts_of_function(function: types.FunctionType) -> Iterator[object]:
    code = function.__code__
    yield [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    if not is_users_file(code.co_filename):
        yield code.co_qualname, _name_and_version(function.__globals__.get("__name__", ""))
        return
    yield code, function.__defaults__, function.__kwdefaults__, vars(function)
    for instruction in _instructions(code):
        name = instruction.argval
        # What a constructor has read is in its object by now.
        if instruction.opcode in dis.hasname and code.co_name != "__init__" and _REACHES_OUTSIDE.fullmatch(name):
            raise _UnknownError(f"{code.co_qualname} uses {name}")
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
            yield function.__globals__[name]
        if instruction.opname == "IMPORT_NAME" and _may_be_users(name):
            raise _UnknownError(f"{code.co_qualname} imports {name} as it runs")


def _parts_of_object(value: Any) -> Iterable[object]:
    kind = type(value)
    if isinstance(value, nn.Module):  # a hook's key counts all the hooks of the process
        hooks = {name: [*vars(value).get(name, {}).values()] for name in _HOOKS}
        return kind, vars(value) | hooks
    if kind.__module__.partition(".")[0] in PRODUCT:  # its settings, without what it has worked out from them
        if isinstance(value, BaseModel):
            return kind, [getattr(value, name) for name in kind.model_fields]
        if dataclasses.is_dataclass(value):
            return kind, [getattr(value, each.name) for each in dataclasses.fields(value) if each.compare]
    try:
        reduced = copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
    except Exception:
        raise _UnknownError(f"the state of a {kind.__name__} cannot be read") from None
    if isinstance(reduced, str):  # it goes by its name
        return reduced, _name_and_version(getattr(value, "__module__", "") or ""), getattr(value, "__wrapped__", None)
    return [*reduced[:3], *([*items] for items in reduced[3:5] if items is not None)]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)


def _without_dunders(names: Any) -> Iterator[tuple[str, object]]:
    return ((name, value) for name, value in [*names.items()] if not name.startswith(("__", "_abc_")))


def _is_users_module(name: str) -> bool:
    if name == "__main__" or name not in sys.modules:
        return True
    module = sys.modules[name]
    folder_of_a_namespace = next(iter(vars(module).get("__path__", ())), None)
    return is_users_file(vars(module).get("__file__") or folder_of_a_namespace)


def _may_be_users(module: str) -> bool:
    found = importlib.util.find_spec(module.partition(".")[0]) if module else None
    return found is None or found.origin is None or (found.has_location and is_users_file(found.origin))


@cache
def _name_and_version(module: str) -> tuple[str, str, str]:
    """The file tells apart two builds of a package that has no version, or the same one."""
    package = sys.modules.get(module.partition(".")[0])
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    content = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
    return module, str(getattr(package, "__version__", "")), hashlib.sha256(content).hexdigest()
