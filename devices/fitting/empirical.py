"""A smooth shape for readings that no family fits."""

import numpy as np
from scipy import special

from devices.fitting.likelihood import Fitted, outlier_mass
from devices.shapes.law import Floats
from devices.shapes.mixture import Mixture
from devices.shapes.shape import Shape

_STEPS = 300


class Empirical:
    """Overlapping Gaussians at the readings' quantiles, each about as wide as their spacing, with fitted weights.

    Past the last reading the density falls as the outermost Gaussians do: the tails are Gaussian, by assumption.
    """

    family = "empirical"
    size = 32

    def fit(self, edges: Floats, counts: Floats, start: Fitted | None = None) -> Fitted:
        means, stds = self._components(edges, counts)
        masses = np.diff(special.ndtr((edges[:, None] - means) / stds), axis=0).clip(0)
        weights = np.full(len(means), 1 / len(means))
        stray = outlier_mass(edges)
        for _ in range(_STEPS):  # expectation maximisation
            weights *= (counts / (masses @ weights + stray)) @ masses
            weights /= weights.sum()
        used = weights > 1e-9
        mean, variance, _, _ = Mixture(weights[used] / weights[used].sum(), means[used], stds[used]).moments()
        std = variance**0.5
        parameters = np.stack([weights, (means - mean) / std, stds / std], axis=1)[used]
        return Fitted(Shape(self.family, tuple(parameters.ravel().tolist())), mean, std, weights)

    def _components(self, edges: Floats, counts: Floats) -> tuple[Floats, Floats]:
        reads = counts.sum()
        reach = -special.ndtri(min(0.1, 2 / reads))
        number = int(np.clip(reads ** (1 / 3), 5, self.size))
        # Half of the knots follow the tails, and half the bulk.
        levels = [*special.ndtr(np.linspace(-reach, reach, number)), *np.linspace(0, 1, number // 2 + 2)[1:-1]]
        centres = (edges[1:] + edges[:-1]) / 2
        means = np.unique(np.quantile(centres, levels, weights=counts, method="inverted_cdf"))
        gaps = np.diff(means, prepend=means[0], append=means[-1])
        stds = np.maximum((gaps[1:] + gaps[:-1]) / 2, 0.01)
        return np.append(means, [0, 0]), np.append(stds, [1, 2.5])
