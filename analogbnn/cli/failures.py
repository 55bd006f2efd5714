"""What a command says when it fails: one message for a user's mistake, and another for a fault of the product."""

import errno
from pathlib import Path

from analogbnn.cache import cache_folder
from analogbnn.tracebacks import is_users, last_frame_outside_libraries
from devices.errors import MISTAKES, explain

MISTAKE, FAULT = 2, 1  # exit statuses


def describe(error: Exception) -> tuple[str, int]:
    """The message and the exit status."""
    if isinstance(error, MISTAKES):
        return f"Error: {explain(error)}", MISTAKE
    if isinstance(error, MemoryError):
        return "Error: the memory ran out; ask for fewer `samples`, or use a smaller file or model", MISTAKE
    if type(error).__name__ == "OutOfMemoryError":  # torch's, which a fit does not import
        return (
            "Error: the GPU's memory ran out; put fewer layers on arrays with --analog, or use --compute cpu",
            MISTAKE,
        )
    if isinstance(error, OSError):
        return f"Error: {_about_file(error)}", MISTAKE
    last = last_frame_outside_libraries(error)
    what = f"{type(error).__name__} at {last.filename}, line {last.lineno}: {error}"
    if is_users(last):
        return f"Error: your code raised {what}. --debug shows the traceback.", MISTAKE
    return f"Internal error: {what}. This is a fault of analogbnn; --debug shows the traceback for a report.", FAULT


def _about_file(error: OSError) -> str:
    message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        message += ". Make room and run the command again: what was stored before is kept"
    place = Path(error.filename or ".")
    cache = cache_folder()
    if place.is_relative_to(cache) or place in cache.parents:
        message += ". ANALOGBNN_CACHE chooses another folder for the cache"
    return message
