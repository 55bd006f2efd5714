"""Telling a user's mistake from a fault of the product.

A message names a Python argument between backticks, as `read_voltage` or `budget=True`. The command line shows those
as its flags.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError


class InputError(ValueError):
    """A wrong argument, setting or file. Any other ValueError is a fault of the product."""


class NotFiniteError(InputError):
    """A network gave NaN or infinite values, as one that diverges does."""


MISTAKES = (InputError, ValidationError)


def explain(error: Exception) -> str:
    """An error on one line, with the place of each fault."""
    if not isinstance(error, ValidationError):
        return str(error)
    faults = []
    for fault in error.errors()[:5]:
        place = ".".join(map(str, fault["loc"]))
        message = fault["msg"].removeprefix("Value error, ")
        message = "it is missing" if fault["type"] == "missing" else message
        faults.append(f"{place}: {message}" if place else message)
    return "; ".join(faults)


@contextmanager
def mistakes_in(place: object) -> Iterator[None]:
    """Starts the message of a mistake with its place, such as a file or a layer."""
    try:
        yield
    except MISTAKES as error:
        raise InputError(f"{place}: {explain(error)}") from error
