"""Read noise that is not Gaussian. The engines draw it."""

from crossbar.nonidealities.nonideality import NonIdeality, Timing
from crossbar.programming.spec import Spec
from devices import Shape


class NoiseShape(NonIdeality):
    name = "noise shape"
    term = "the shape of the noise"
    remedy = "a device whose noise is nearer a Gaussian, since no circuit removes the effect of its shape"
    timing = Timing.READ
    card_off = {"read_noise.shape": Shape("gaussian")}
    is_modelled = False

    def is_active(self, spec: Spec) -> bool:
        return spec.shape.family != "gaussian"
