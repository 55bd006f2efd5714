"""A report's sentences, from Jinja templates.

A template is a set of macros. A line that starts with % is a statement, one with ## a comment, and one with * starts a
paragraph. Line breaks and indents are only for the template's reader.
"""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import jinja2

from analogbnn.display import figures
from analogbnn.display.content import LOG_AXIS_NOTE

_NEW_PARAGRAPH = "\x1e"  # ASCII's record separator, so that no star in a user's text starts one
_FILTERS = (
    figures.digits,
    figures.percent,
    figures.plural,
    figures.roughly,
    figures.show,
    figures.show_distance,
    figures.show_si,
    figures.span,
)


class Prose:
    """The template may use the `filters`, those for figures and `format` by their names, and the `constants`."""

    def __init__(self, source: str, *filters: Callable[..., Any], **constants: object) -> None:
        self._source = source
        self._filters = {each.__name__: each for each in (format, *_FILTERS, *filters)}
        self._constants = {"LOG_AXIS_NOTE": LOG_AXIS_NOTE, **constants}

    @classmethod
    def beside(cls, module_file: str, *filters: Callable[..., Any], **constants: object) -> Self:
        """From the file that has the module's name, and ends in .j2."""
        return cls(Path(module_file).with_suffix(".j2").read_text(encoding="utf-8"), *filters, **constants)

    def has(self, macro: str) -> bool:
        return hasattr(self._macros, macro)

    def paragraphs(self, macro: str, *arguments: object) -> list[str]:
        parts = getattr(self._macros, macro)(*arguments).split(_NEW_PARAGRAPH)
        return [" ".join(part.split()) for part in parts if part.strip()]

    def text(self, macro: str, *arguments: object) -> str:
        return " ".join(self.paragraphs(macro, *arguments))

    @cached_property
    def _macros(self) -> Any:
        """They give plain text, which page.html escapes."""
        environment = jinja2.Environment(
            line_statement_prefix="%", line_comment_prefix="##", undefined=jinja2.StrictUndefined
        )
        environment.filters.update(self._filters)
        source = re.sub(r"^ *\* ", _NEW_PARAGRAPH, self._source, flags=re.MULTILINE)
        return environment.from_string(source, self._constants).module
