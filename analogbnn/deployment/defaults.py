"""What a network gets where its user does not say."""

from analogbnn.tasks.scoring import USUAL_PREDICTION_SAMPLES
from crossbar import Hardware


def prediction_samples(hardware: Hardware | None, is_stochastic: bool) -> int:
    """The samples in one prediction. A deterministic network takes one read."""
    return (hardware and hardware.cost.samples) or (USUAL_PREDICTION_SAMPLES if is_stochastic else 1)
