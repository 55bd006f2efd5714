"""Importing and calling a user's own functions, so that their errors name their own lines."""

import hashlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from analogbnn.tasks.metrics import Metrics, checked_metrics
from analogbnn.tracebacks import is_users, is_users_file
from devices.errors import InputError, mistakes_in
from devices.files import sha256

_imported: dict[str, tuple[Path, str]] = {}  # the user's modules, each with its file and that file's hash


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = [*filter(is_users, traceback.extract_tb(error.__traceback__))]
        place = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise InputError(f"{doing} raised {type(error).__name__}{place}: {error}") from error


def imported_module(module: str) -> ModuleType:
    """A module by its name, or a file by its path, whatever it is called. Modules beside it can be imported too."""
    file = Path(module).resolve() if module.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"there is no file {file}")
    if (folder := str(file.parent if file else Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    _forget_modules_if_changed()
    before = {*sys.modules}
    try:
        with users_code("importing it"):
            return importlib.import_module(module) if file is None else _module_in(file)
    finally:
        for name in sys.modules.keys() - before:
            path = Path(getattr(sys.modules[name], "__file__", None) or "")
            if path.suffix == ".py" and path.is_file() and is_users_file(str(path)):
                _imported[name] = path, sha256(path)


def _forget_modules_if_changed() -> None:
    """A Dask worker outlives an edit to the user's files, and must not go on with the old code."""
    if all(path.is_file() and sha256(path) == content for path, content in _imported.values()):
        return
    for name in _imported:
        sys.modules.pop(name, None)
    _imported.clear()
    importlib.invalidate_caches()


def _module_in(file: Path) -> ModuleType:
    """Under a name that no other module has, so that a test.py or a second model.py is the one that was meant."""
    name = f"own_{hashlib.sha256(bytes(file) + file.read_bytes()).hexdigest()[:16]}"
    if name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(name, file)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def named_metrics(names: Iterable[str]) -> Metrics:
    """Each is MODULE:FUNCTION or FILE.py:FUNCTION, and goes by its function's name."""
    found = {}
    for name in names:
        module, _, attribute = name.strip().rpartition(":")
        with mistakes_in(f"`metric` {name}"):
            if not module or attribute in found:
                raise InputError("write MODULE:FUNCTION or FILE.py:FUNCTION, and each function's name once")
            imported = imported_module(module)
            with users_code("importing it"):
                found[attribute] = attrgetter(attribute)(imported)
    return checked_metrics(found)
