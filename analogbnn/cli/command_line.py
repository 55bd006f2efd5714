"""A report's next step as a command line, with the options that the user typed."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

from analogbnn.cli.options import typed as typed_options
from analogbnn.display.content import NextStep

_COMMANDS = {"study": "deploy"}


def command_line(step: NextStep, context: Any, folder: Path) -> str:
    """`context` is that of the command that ran. Another command gets the options that both have, and a subfolder."""
    name = _COMMANDS.get(step.call, step.call)
    options = {option.name: option for option in context.parent.command.commands[name].params}
    typed = typed_options(context) if step.keeps_arguments else {}
    if name != context.info_name:
        typed["out"] = folder / name
    changed = {key: folder / value if isinstance(value, Path) else value for key, value in step.arguments.items()}
    words = ["analogbnn", name]
    for key, value in (typed | changed).items():
        if option := options.get(key):
            words += _words(option, value)
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _words(option: Any, value: object) -> list[str]:
    if isinstance(value, bool):
        return [] if value == option.default else (option.opts if value else option.secondary_opts)[:1]
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [word for each in values for word in (option.opts[0], str(each))]
