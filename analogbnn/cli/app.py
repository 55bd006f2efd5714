"""The `analogbnn` command."""

import errno
import functools
import io
import logging
import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer

from analogbnn.cache import cache_folder
from analogbnn.cli import terminal
from analogbnn.cli.chip_commands import deploy, export, solve
from analogbnn.cli.device_commands import devices, fit
from analogbnn.cli.grid_commands import stress, sweep
from analogbnn.cli.learn_command import learn
from analogbnn.cli.options import Debug
from analogbnn.cli.terminal import Flags
from analogbnn.heap import reuse_freed_memory
from analogbnn.tracebacks import is_users, last_frame_outside_libraries
from devices.errors import MISTAKES, explain

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (deploy, solve, fit, learn, stress, sweep, export, devices):
    app.command()(command)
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


def _print_version(wanted: bool) -> None:
    if wanted:
        terminal.out.print(f"analogbnn {metadata.version('analogbnn')}")
        raise typer.Exit


@app.callback()
def _about(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
    debug: Debug = False,
) -> None:
    """Bayesian neural networks on analog in-memory hardware."""
    group: Any = context.command
    terminal.flags = Flags(flag for option in group.commands[context.invoked_subcommand].params for flag in option.opts)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A user's mistake ends with exit status 2, and a fault of the product with 1."""
    debug = "--debug" in (sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows has no code for signs such as Ω
            stream.reconfigure(errors="replace")
    if debug:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("analogbnn").setLevel(logging.DEBUG)
    reuse_freed_memory()
    once = functools.cache(terminal.complain)  # Python's own memory is wiped whenever a filter changes
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: once(f"Warning: {message}")
            app(arguments, prog_name="analogbnn")
    except Exception as error:
        if debug:
            terminal.errors.print(traceback.format_exc())
        message, status = describe(error)
        terminal.complain(message)
        sys.exit(status)
