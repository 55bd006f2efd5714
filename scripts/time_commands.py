"""Whole commands, each from an empty cache. Run it on an otherwise idle machine. It needs $ANALOGBNN_DATA.

python scripts/time_commands.py [--against FOLDER] JOB...
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

DISTILBERT = "--model hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english --data sst2/dev.tsv"
# The commands of a job share a cache, so its later ones find the network trained.
JOBS = {
    "digits": ["deploy --model digits"],
    "utkface": ["deploy --model utkface", "deploy --model utkface", "solve --model utkface"],
    "distilbert": [f"deploy {DISTILBERT}", f"solve {DISTILBERT}"],
    "gpt2": ["deploy --device pcm --model hf:openai-community/gpt2 --data wikitext-2/test.txt"],
    "resnet50": [
        "deploy --device pcm --model hf:microsoft/resnet-50 --data imagenet-sample/test"
        " --calibration imagenet-sample/calibration"
    ],
}
_MAIN = "from analogbnn.cli.app import main; main()"
_SECONDS_A_LOOK = 0.5


def measured(commands: list[str], checkout: Path) -> Iterator[tuple[float, float]]:
    """Each command's minutes, with its imports, and the most GB that all its processes held at once."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(checkout), "ANALOGBNN_CACHE": str(Path(folder, "cache"))}
        for number, command in enumerate(commands):
            words = [sys.executable, "-c", _MAIN, *command.split(), "--out", str(Path(folder, str(number)))]
            start, most = time.perf_counter(), 0
            process = psutil.Popen(words, cwd=os.environ.get("ANALOGBNN_DATA"), env=environment, stdout=sys.stderr)
            while process.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    most = max(most, sum(each.memory_info().rss for each in (process, *process.children(True))))
                time.sleep(_SECONDS_A_LOOK)
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, words)
            yield (time.perf_counter() - start) / 60, most / 2**30


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="a checkout of another version, to time as well")
    given = parser.parse_args()
    print("| Command | Minutes | Peak GB | Time over the other version's |\n|---|---|---|---|")
    for commands in map(JOBS.__getitem__, given.jobs):
        other = [*measured(commands, given.against.resolve())] if given.against else None
        for number, (minutes, memory) in enumerate(measured(commands, Path(__file__).resolve().parents[1])):
            ratio = f"{minutes / other[number][0]:.2f}" if other else ""
            print(f"| `{commands[number]}` | {minutes:.1f} | {memory:.1f} | {ratio} |", flush=True)
