"""The sections of a card. Conductances and their standard deviations are in siemens, times in seconds."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, model_validator

from devices.errors import InputError
from devices.settings import Extended, Settings
from devices.shapes.law import Floats
from devices.shapes.shape import Shape

Origin = Literal["measured", "published", "simulated", "assumed"]
PLAUSIBLE = (1e-13, 1e-2)  # the conductances of memory cells
_NEARLY_EVEN = 0.25  # of a level
BOLTZMANN, ZERO_CELSIUS = 8.617333262e-5, 273.15  # eV / K, and K
Celsius = Annotated[float, Field(gt=-ZERO_CELSIUS, le=1000)]
NamedShape = Annotated[Shape, BeforeValidator(lambda shape: Shape.parse(shape) if isinstance(shape, str) else shape)]


class SourceFile(Settings):
    name: str
    sha256: str


class Section(Extended):
    origin: Origin = "assumed"
    note: str = ""
    sources: tuple[SourceFile, ...] = ()


class Range(Section):
    minimum: float = Field(ge=0)
    maximum: float = Field(gt=0)
    levels: int | None = Field(default=None, ge=2, le=2**24)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.maximum <= self.minimum:
            raise InputError("maximum must be above minimum")
        return self


class Conductance(Range):
    """What one of the devices that hold the mean can be set to: its `levels`, or any value in the range. The levels
    are evenly spaced, unless `positions` lists them."""

    newer = ("positions",)

    positions: tuple[float, ...] | None = None

    @classmethod
    def with_levels_at(cls, positions: Floats, **provenance: Any) -> Self:
        """Those that are nearly even count as even."""
        positions = np.unique(positions)
        even = np.linspace(positions[0], positions[-1], len(positions))
        own = tuple(positions.tolist()) if np.abs(positions - even).max() > _NEARLY_EVEN * (even[1] - even[0]) else None
        return cls(minimum=positions[0], maximum=positions[-1], levels=len(positions), positions=own, **provenance)

    @model_validator(mode="after")
    def _across_the_range(self) -> Self:
        if (own := self.positions) and (len(own), own[0], own[-1]) != (self.levels, self.minimum, self.maximum):
            raise InputError("positions must run from minimum to maximum, with one for each of the levels")
        if own and (np.diff(own) <= 0).any():
            raise InputError("positions must rise")
        return self

    def replace(self, **changes: Any) -> Any:
        """Another number of levels, or another range, has even ones."""
        is_other = any(
            changes.get(name, value) != value for name, value in self if name in ("minimum", "maximum", "levels")
        )
        return super().replace(**({"positions": None} if is_other else {}) | changes)


class NoiseRange(Range):
    """The standard deviations that a tunable noise cell can be set to."""

    minimum: float = Field(gt=0)
    spacing: Literal["geometric", "linear"] = "geometric"


class Curve(Settings):
    """A quantity against conductance: straight between the points, and level beyond them. A number is a constant."""

    conductance: tuple[float, ...] = Field(min_length=1)
    values: tuple[float, ...]

    @model_validator(mode="before")
    @classmethod
    def _constant(cls, given: Any) -> Any:
        return {"conductance": (0.0,), "values": (given,)} if type(given) in (int, float) else given

    @model_validator(mode="after")
    def _a_function(self) -> Self:
        if len(self.values) != len(self.conductance) or (np.diff(self.conductance) <= 0).any():
            raise InputError("a curve needs one value for each conductance, and conductances that rise")
        return self

    def __call__(self, conductance: ArrayLike) -> Floats:
        return np.interp(np.asarray(conductance), self.conductance, self.values)

    def times(self, factor: float) -> "Curve":
        return Curve(conductance=self.conductance, values=tuple(factor * each for each in self.values))

    def __str__(self) -> str:
        low = min(self.values)
        high = max(self.values)
        return f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g} with conductance"


def _not_negative(curve: Curve) -> Curve:
    if min(curve.values) < 0:
        raise InputError("its values must not be negative")
    return curve


StdCurve = Annotated[Curve, AfterValidator(_not_negative)]


class Flicker(Settings):
    """1/f noise, whose variance grows as ln((age + pulse) / (2 pulse)). The card's std holds at `reference_age`."""

    pulse: float = Field(gt=0)
    reference_age: float = Field(gt=0)

    @model_validator(mode="after")
    def _older_than_a_pulse(self) -> Self:
        if self.reference_age <= self.pulse:
            raise InputError("reference_age must be longer than pulse")
        return self


class ReadNoise(Section):
    """What is drawn afresh at each read.

    `std` is one device's, which an intrinsic card needs. `spread` is the standard deviation of ln(std) between cells.
    """

    shape: NamedShape = Shape("gaussian")
    std: StdCurve | None = None
    spread: float | None = Field(default=None, ge=0, le=3)
    flicker: Flicker | None = None


class WriteFailures(Extended):
    """A share `rate` of the devices fails to program. Its error is mean + std e, in place of the bias and scatter; or
    unless that is `relative`, its conductance is, whatever the target."""

    newer = ("shape", "relative")

    rate: float = Field(ge=0, le=0.5)
    mean: float = 0.0
    std: float = Field(default=0.0, ge=0)
    shape: NamedShape = Shape("gaussian")
    relative: bool = True

    def error_at(self, target: Floats) -> Floats:
        """Its mean."""
        return np.full_like(target, self.mean) if self.relative else self.mean - target

    def squared_error_at(self, target: Floats) -> Floats:
        return self.error_at(target) ** 2 + self.std**2


class Programming(Section):
    """The error that is left when a device has been programmed: bias(target) + std(target) e.

    `basis` says what it was found from: writes of its own, the cycles of a pulse ramp, or the scatter about one ramp.
    """

    newer = ("bias", "failures", "basis")

    shape: NamedShape = Shape("gaussian")
    std: StdCurve
    shape_origin: Origin | None = None  # if it is not the section's
    bias: Curve | None = None
    failures: WriteFailures | None = None
    basis: Literal["writes", "cycles", "ramp"] = "writes"


class Retention(Section):
    """The ages hold at `temperature`, in degrees Celsius. `activation_energy` is in eV, and was fitted from
    `temperature` up to `hottest`."""

    newer: ClassVar[tuple[str, ...]] = ("temperature", "activation_energy", "hottest")

    temperature: Celsius | None = None
    activation_energy: float | None = Field(default=None, gt=0, le=10)
    hottest: Celsius | None = None

    @model_validator(mode="after")
    def _at_a_temperature(self) -> Self:
        if self.activation_energy and self.temperature is None:
            raise InputError("activation_energy needs the temperature at which the other figures hold")
        return self

    def acceleration(self, temperature: float | None) -> float:
        """The factor on the age at another temperature."""
        if temperature is None or self.temperature is None or not self.activation_energy:
            return 1.0
        return arrhenius(self.activation_energy, self.temperature, temperature)


def arrhenius(energy: float, reference: float, temperature: float) -> float:
    """exp(Ea / k (1 / T_reference - 1 / T)), for eV and degrees Celsius."""
    exponent = energy / BOLTZMANN * (1 / (reference + ZERO_CELSIUS) - 1 / (temperature + ZERO_CELSIUS))
    return float(np.exp(np.clip(exponent, -300, 300)))


class PowerLaw(Retention):
    """g (age / reference_age)^-nu past that age, where each device has its own nu = |N(exponent, exponent_std^2)|.
    If it is `signed`, nu keeps its sign, and a negative one rises."""

    newer = (*Retention.newer, "signed")

    signed: bool = False

    model: Literal["power-law"] = "power-law"
    reference_age: float = Field(default=1.0, gt=0)
    exponent: Curve
    exponent_std: StdCurve = Curve(conductance=(0.0,), values=(0.0,))


class Relaxation(Retention):
    """At each of `ages`, a device has moved by `shift + std * e`, with one e of the `shape` for its whole life."""

    model: Literal["relaxation"] = "relaxation"
    shape: NamedShape = Shape("gaussian")
    ages: tuple[PositiveFloat, ...] = Field(min_length=1)
    shift: tuple[Curve, ...]
    std: tuple[StdCurve, ...]

    @model_validator(mode="after")
    def _one_curve_an_age(self) -> Self:
        if not len(self.ages) == len(self.shift) == len(self.std) or (np.diff(self.ages) <= 0).any():
            raise InputError("ages must rise, and shift and std need one curve for each")
        return self


class Correlation(Section):
    """Reads that are t apart correlate as exp(-t / time). With `time` None, none was seen at `sampling_interval`.

    `independent_interval` is the spacing past which the autocorrelation stayed below 0.05.
    """

    time: PositiveFloat | None = None
    sampling_interval: PositiveFloat | None = None
    independent_interval: PositiveFloat | None = None


class Nonlinearity(Section):
    """I = G (V + c2 V^2 + c3 V^3 + ...), with `coefficients` from c2 on, as measured up to `largest_voltage`."""

    coefficients: tuple[float, ...] = Field(max_length=8)
    largest_voltage: PositiveFloat

    def chord(self, volts: ArrayLike) -> Floats:
        """I / (G V), which is held level beyond the largest voltage."""
        within = np.clip(volts, -self.largest_voltage, self.largest_voltage)
        return np.polynomial.polynomial.polyval(within, (1, *self.coefficients))

    @model_validator(mode="after")
    def _conducts(self) -> Self:
        with np.errstate(all="ignore"):
            chords = self.chord(np.linspace(-1, 1, 101) * self.largest_voltage)
        if not ((chords > 1e-3) & (chords < 1e3)).all():
            raise InputError("up to largest_voltage, I / V must stay within a factor of 1,000 of the conductance")
        return self
