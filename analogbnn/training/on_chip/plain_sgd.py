"""Pulsed SGD (Gokmen and Vlasov 2016): each sample's outer product goes straight onto the weights."""

from analogbnn.training.on_chip.algorithm import Algorithm, Gradient
from crossbar.pulsed.pulsed_array import PulsedArray


class PlainSgd(Algorithm):
    name = "sgd"

    def update(self, weights: PulsedArray, gradient: Gradient, rate: float, temperature: float) -> None:
        weights.add_products(*gradient.as_vectors(), -rate)
