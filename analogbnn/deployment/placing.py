"""Which layers go on a chip that has too few tiles for them all."""

from collections.abc import Iterable

from analogbnn.deployment.deployment_plan import DeploymentPlan, TiedLayers
from analogbnn.nn.low_rank import posterior_of
from analogbnn.stats.energy_distance import MARGIN
from crossbar.circuits import digital_energy
from crossbar.mapping.sharing import Candidate
from crossbar.tiling import split_evenly
from devices.errors import InputError


def plain_tiles(plan: DeploymentPlan, layers: Iterable[TiedLayers]) -> int:
    """Without any copies."""
    total = 0
    for tied in (each for each in layers if each.source is None):
        hardware = plan.spec(tied).hardware
        groups, rows, columns = tied.first.operation.stacked(posterior_of(tied.first).mean).shape
        total += (
            (hardware.copies or 1)
            * groups
            * len(split_evenly(rows, hardware.rows))
            * len(split_evenly(columns, hardware.columns))
        )
    return total


def chosen_for(tiles: int, candidates: dict[TiedLayers, Candidate]) -> list[TiedLayers]:
    """A layer takes a share of the tiles, and with its error a share of the margin. Those that save the most energy
    for the sum of the two go first, while they fit."""

    def worth(tied: TiedLayers) -> float:
        best = candidates[tied].best
        return (_in_software(candidates[tied]) - best.energy) / (best.tiles / tiles + best.loss / MARGIN)

    chosen: list[TiedLayers] = []
    room = tiles
    for tied in sorted(candidates, key=worth, reverse=True):
        if candidates[tied].best.tiles <= room and (worth(tied) > 0 or not chosen):
            chosen.append(tied)
            room -= candidates[tied].best.tiles
    if not chosen:
        least = min((each.best.tiles for each in candidates.values()), default=0)
        raise InputError(f"no layer fits on the chip's {tiles} tiles; the smallest takes {least}")
    return chosen


def _in_software(candidate: Candidate) -> float:
    """The energy of one sample, as `digital_work` counts it."""
    problem, constants = candidate.problem, candidate.problem.spec.hardware.cost
    is_bayesian = problem.variance is not None
    macs = 1 if problem.looks_up else problem.all_inputs * (1 + is_bayesian)
    each_output = macs * digital_energy("digital_mac_energy", constants)
    each_output += is_bayesian * digital_energy("digital_random_energy", constants)
    return candidate.count * problem.reads_an_example * problem.all_outputs * each_output
