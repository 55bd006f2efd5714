"""Every setting of a chip but its device, and the files that hold them."""

import json
import tomllib
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import create_model, model_validator

from crossbar.base_hardware import BaseHardware
from crossbar.nonidealities import NON_IDEALITIES
from devices.cards.library import FOLDER
from devices.errors import InputError, mistakes_in
from devices.files import as_path, read_settings
from devices.settings import Settings, unknown, with_plain_keys

_OWN_SETTINGS: dict[str, Any] = {
    name: (field.annotation, field) for kind in NON_IDEALITIES for name, field in kind.model_fields.items()
}
_WithOwnSettings: Any = create_model("_WithOwnSettings", __base__=BaseHardware, **_OWN_SETTINGS)


class SolvedFor(Settings):
    """The names of the model and the device that a file's circuit was designed for. They change no setting."""

    model: str | None = None
    device: str | None = None

    @classmethod
    def in_file(cls, path: Path) -> Self:
        return cls.model_validate(read_toml(path).get("solved_for", {}) if path.is_file() else {})


class Hardware(_WithOwnSettings):
    """Every setting of a chip but its device; docs/hardware.md describes each.

    The defaults are 256 x 256 tiles, 8-bit converters, an output noise of 0.1, and the card's limits and errors.
    """

    @model_validator(mode="after")
    def _each_non_ideality_is_possible(self) -> Self:
        for kind in NON_IDEALITIES:
            kind.of(self)
        return self

    @classmethod
    def ideal(cls, **settings: Any) -> "Hardware":
        """Hardware with nothing but what is named."""
        off = dict.fromkeys(["rows", "columns", "dac_bits", "adc_bits", *_OWN_SETTINGS])
        return cls.model_validate(off | {"device_limits": False} | settings)

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> "Hardware":
        """Read a TOML file of settings. Where there is no such file, "neurram" and "hermes" name those chips'."""
        file = as_path(path) if as_path(path).is_file() else presets().get(str(path).strip().lower(), as_path(path))
        with mistakes_in(f"{path}: not a usable hardware file"):
            if not file.suffix and not file.exists():
                raise InputError(unknown("chip", str(path), [*presets()]) + ", or give a TOML file")
            settings = on_its_base(read_toml(file))
            SolvedFor.model_validate(settings.pop("solved_for", {}))
            return cls.model_validate(_defaults_when_written(file) | settings)


def _defaults_when_written(file: Path) -> dict[str, Any]:
    """The first designs of `solve` left out the defaults, which have changed since. Their first line tells them."""
    if not file.read_bytes().startswith(b"# From analogbnn solve: the least"):
        return {}
    no_spares = {"row_copies": 1, "column_copies": 1, "reads": 1}
    return {"output_noise": None, "input_scaling": "fixed", "unsigned_inputs": False} | no_spares


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("hardware/*.toml"))}


def on_its_base(settings: dict[str, Any]) -> dict[str, Any]:
    """With the settings of the preset that `base` names, where they give none. So it is within [cost] too."""
    own = {name: value for name, value in settings.items() if name != "base"}
    if "base" not in settings:
        return own
    if (file := presets().get(str(settings["base"]).strip().lower())) is None:
        raise InputError(f"base: {unknown('chip', settings['base'], [*presets()])}")
    base = read_toml(file)
    tables = {
        name: base[name] | table
        for name, table in own.items()
        if isinstance(table, dict) and isinstance(base.get(name), dict)
    }
    return base | own | tables


def read_toml(path: Path) -> dict[str, Any]:
    """A file of settings, less its optional `version`."""
    try:
        settings = with_plain_keys(read_settings(path, tomllib.loads, "TOML"))
        json.dumps(settings, default=_refuse_date)
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror})") from None
    if (version := settings.pop("version", 1)) != 1:
        raise InputError(f"its version is {version!r}, and this release reads 1; upgrade analogbnn")
    return settings


def _refuse_date(value: object) -> None:
    raise InputError(f"no setting takes a date or a time such as {value}; an age is a number of seconds")
