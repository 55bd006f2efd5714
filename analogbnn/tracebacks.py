"""Whose code a file or an exception is: the user's, a library's, or the product's."""

import os
import site
import sysconfig
import traceback
from pathlib import Path

PRODUCT = "analogbnn", "crossbar", "devices"
_OF_THE_PRODUCT = tuple(f"{Path(__file__).parents[1] / name}{os.sep}" for name in PRODUCT)
_OF_LIBRARIES = tuple(
    f"{folder}{os.sep}"
    for folder in (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
)


def is_users_file(path: str | None) -> bool:
    """A notebook's cell is one. Python's own code, installed libraries and this product are not."""
    return path is not None and not path.startswith((*_OF_LIBRARIES, *_OF_THE_PRODUCT, "<frozen"))


def is_users(frame: traceback.FrameSummary) -> bool:
    # Compiled extensions name their source files by relative paths.
    return Path(frame.filename).is_absolute() and is_users_file(frame.filename)


def last_frame_outside_libraries(error: BaseException) -> traceback.FrameSummary:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if is_users(frame) or frame.filename.startswith(_OF_THE_PRODUCT)][-1]
