"""Mapping stds so that each output's variance is right: sum_i x_i^2 v_i, and the circuit's own."""

import numpy as np
import torch

from crossbar.cell_kinds import cell_of
from crossbar.mapping.error_feedback import MOST_ROWS, ErrorFeedback
from crossbar.mapping.gains import by_share, places_of
from crossbar.mapping.problem import Reads
from crossbar.model.tile_model import TileModel
from crossbar.programming.conductance_map import Targets
from crossbar.programming.spec import Spec
from crossbar.tile import Moments
from crossbar.tiling import split_evenly
from devices.shapes.law import Floats

_DAMPING, _MOST_READS = 0.05, 8192


def absorbed(std: Floats, model: TileModel, reads: Reads) -> Floats:
    """The circuit's noise and a dithered ADC's rounding are variance too, so each column is given that much less."""
    variance = torch.from_numpy(std).to(reads.x).square()
    wanted = model.of_cells_alone(reads.x, Moments(variance, variance, variance)).fresh
    of_cells = wanted if model.path.spec.hardware.copies else model.of_cells_alone(reads.x).fresh
    circuit = model(reads.x).fresh - of_cells
    kept = 1 - reads.mean_of(circuit) / reads.mean_of(wanted).clamp_min(1e-30)
    return std * kept.clamp(0, 1).sqrt().numpy()


def matched_stds(targets: Targets, reads: Reads, spec: Spec) -> Floats:
    """Stds that the cells can hold, by error feedback on the variances."""
    squares = reads.x[:_MOST_READS].square()
    squares /= squares.sum(1, keepdim=True).clamp_min(
        1e-30
    )  # the relative error counts, of a weak read as of a strong one
    cell = cell_of(spec)
    table = by_share(spec)
    unit = float(targets.std.max()) or 1.0
    places = places_of(torch.from_numpy(targets.mean / targets.largest.clip(1e-300)).clamp(-1, 1))
    least, most = (each[places].numpy() * (targets.largest / unit) ** 2 for each in (table.least, table.most))

    def of_block(rows: slice) -> Floats:
        def nearest(row: int, variance: Floats) -> Floats:
            return cell.nearest_variance(variance, least[rows][row], most[rows][row], targets.ceiling / unit)

        feedback = ErrorFeedback(squares[:, rows].T @ squares[:, rows] / len(squares), _DAMPING)
        return feedback.round(torch.from_numpy((targets.std[rows] / unit) ** 2).float(), nearest).double().numpy()

    return unit * np.sqrt(np.concatenate([*map(of_block, split_evenly(len(targets.std), MOST_ROWS))]))
