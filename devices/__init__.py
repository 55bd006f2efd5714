"""What one cell does: noise shapes, device cards, and fitting them to measurements."""

from devices.cards.device import Device
from devices.cards.library import load
from devices.fitting.fitting import fit
from devices.shapes.shape import Shape

__all__ = ["Device", "Shape", "fit", "load"]
