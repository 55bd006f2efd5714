"""Each layer's recipe, kept on disk so that a command that is run again does not search again."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from analogbnn.cache import cache_folder, file_key
from analogbnn.deployment.deployment_plan import TiedLayers
from analogbnn.deployment.optimisation import Design
from crossbar.mapping.judging import Outcome
from crossbar.mapping.mapping_steps import Recipe
from crossbar.mapping.sharing import Candidate
from devices.files import write_whole


def place_for(key: str) -> Path:
    """`key` must say all that the design depends on, but for the code."""
    return cache_folder() / "mappings" / f"{file_key(key)}.json"


def keep(path: Path, design: Design) -> None:
    def plain(outcome: Outcome) -> list:
        return [asdict(outcome.recipe), *outcome[1:]]

    candidates = {
        tied.number: {"plain": plain(each.plain), "best": plain(each.best), "changes": each.changes}
        for tied, each in design.candidates.items()
    }
    content = {"layers": [tied.number for tied in design.layers], "candidates": candidates}
    write_whole({path: json.dumps(content).encode()})


def kept(path: Path, layers: list[TiedLayers], candidate_for: Callable[[TiedLayers], Candidate]) -> Design | None:
    """None if there is none, or it is damaged."""
    try:
        content = json.loads(path.read_bytes())
        outcomes = {
            layers[int(number)]: [Outcome(Recipe(**each[name][0]), *each[name][1:]) for name in ("plain", "best")]
            for number, each in content["candidates"].items()
        }
        changes = {layers[int(number)]: dict(each["changes"]) for number, each in content["candidates"].items()}
        design = Design([layers[number] for number in content["layers"]], {})
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    for tied, (plain, best) in outcomes.items():
        candidate = design.candidates[tied] = candidate_for(tied)
        candidate.plain, candidate.best = plain, best
        candidate.changes.update(changes[tied])
    return design
