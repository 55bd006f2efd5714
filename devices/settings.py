"""The base of every settings object: frozen, and strict about names."""

import difflib
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, Self, get_origin

import numpy as np
from pydantic import BaseModel, ConfigDict, model_serializer, model_validator

from devices.errors import InputError

_DEEPEST = 50


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_names(cls, given: Any) -> Any:
        """Refuses an unknown key. A choice among words may be typed in any case."""
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise InputError(unknown("setting", key, list(cls.model_fields)))
        given = plain_numbers(given)
        choices = {key for key, field in cls.model_fields.items() if get_origin(field.annotation) is Literal}
        return {k: v.strip().lower() if k in choices and isinstance(v, str) else v for k, v in given.items()}

    @classmethod
    def among(cls, given: Mapping[str, Any]) -> Self:
        """From those of the given values that are its own, and are not None."""
        return cls(**{name: given[name] for name in cls.model_fields if given.get(name) is not None})

    def replace(self, **changes: Any) -> Any:
        """A checked copy with some settings changed."""
        return type(self)(**{**dict(self), **changes})


class Extended(Settings):
    """Its `newer` fields are written only where they are set. A card that uses none keeps its older version."""

    newer: ClassVar[tuple[str, ...]] = ()

    @property
    def uses_newer(self) -> bool:
        return any(getattr(self, name) != type(self).model_fields[name].default for name in self.newer)

    @model_serializer(mode="wrap")
    def _without_unset(self, write: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        unset = [name for name in self.newer if getattr(self, name) == type(self).model_fields[name].default]
        return {name: value for name, value in write(self).items() if name not in unset}


def plain_numbers(given: dict[str, Any]) -> dict[str, Any]:
    return {key: value.item() if isinstance(value, np.generic) else value for key, value in given.items()}


def unknown(what: str, name: object, choices: list[str]) -> str:
    """The message for a name that is not among the choices."""
    close = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return f"unknown {what} {name!r}{hint}; choose from {', '.join(choices)}"


def with_plain_keys(content: Any, depth: int = 0) -> Any:
    """A file's tables with their keys in lower case, and with underscores for spaces and hyphens."""
    if depth > _DEEPEST:
        raise InputError("it is nested too deeply")
    if not isinstance(content, dict):
        return [with_plain_keys(each, depth + 1) for each in content] if isinstance(content, list) else content
    plain = {
        re.sub(r"[\s-]+", "_", key.strip().lower()): with_plain_keys(value, depth + 1) for key, value in content.items()
    }
    if len(plain) < len(content):
        raise InputError(f"a setting is given twice among {', '.join(content)}")
    return plain
