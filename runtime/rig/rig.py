"""The facts about a pair of cameras."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass as plain_dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, TypeAdapter
from pydantic.dataclasses import dataclass

from duolens.runtime.errors import RigError
from duolens.runtime.io.images import MAX_SIDE, MIN_SIDE
from duolens.runtime.pixels.formats import Format, parse_format
from duolens.runtime.rig import rig_file
from duolens.runtime.rig.lenses import Calibration
from duolens.runtime.rig.validation import STRICT, Checked, Matrix

MAX_SHAPE_DIFFERENCE = 0.02  # between two frames that have no calibration
_ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Length = Annotated[int, Field(ge=MIN_SIDE, le=MAX_SIDE)]
FormatName = Annotated[str, BeforeValidator(lambda text: parse_format(text).name)]
Shift = Annotated[int, Field(ge=0, le=8)]
Role = Literal["mono", "color"]
Side = Literal["left", "right", "top", "bottom"]
Curve = Annotated[Literal["none", "srgb", "bt709"], _ANY_CASE]
Gains = tuple[PositiveFloat, PositiveFloat, PositiveFloat]


@plain_dataclass(frozen=True)
class Camera:
    """One camera of a rig, with every default filled in."""

    role: Role
    format: Format
    width: int
    height: int
    stride: int | None
    shift: int
    black: float
    white: float
    transfer: str

    def __str__(self) -> str:
        return f"{self.width}x{self.height} {self.format.name}"

    @property
    def rows(self) -> int:
        """The rows of bytes in a frame, over all its planes."""
        return self.format.rows(self.height)

    @property
    def row_bytes(self) -> int:
        """The length of a row without its padding."""
        return self.format.row_bytes(self.width)

    def __post_init__(self) -> None:
        role, bits = self.role, self.format.bits
        if "A" in self.format.order:
            raise RigError(f"{self.format.name} is only an output format. Give arrays with alpha as RGB24 or BGR24.")
        if not self.format.fits(self.width, self.height):
            raise RigError(f"{self.format.name} needs even sides, but the {role} frame is {self.width}x{self.height}.")
        if self.stride is not None and self.stride < self.row_bytes:
            raise RigError(f"{role}_stride is {self.stride}, but a row of {self} takes {self.row_bytes} bytes.")
        if self.shift and (self.format.packed or bits == 8 or bits + self.shift > 16):
            raise RigError(f"{role}_shift is {self.shift}, but {self.format.name} has no room for that shift.")
        if not self.black < self.white < 2**bits:
            raise RigError(
                f"{role}_black_level ({self.black:g}) must be under {role}_white_level ({self.white:g}), "
                f"and that at most {2**bits - 1} for {self.format.name}."
            )
        if not self.format.is_raw and (self.black, self.white, self.transfer) != (0, 255, "none"):
            raise RigError(f"{role} levels and transfer apply to RAW formats, not to {self.format.name}.")


@dataclass(frozen=True, config=STRICT)
class Rig(Checked):
    """Frozen facts about the cameras; docs/rigs.md explains each field."""

    width: Length
    height: Length
    color_format: FormatName = "RGB24"
    mono_format: FormatName = "GREY"
    mono_side: Annotated[Side, _ANY_CASE] = None  # type: ignore[assignment]  # filled in below
    color_width: Length | None = None
    color_height: Length | None = None
    mono_stride: PositiveInt | None = None
    color_stride: PositiveInt | None = None
    mono_shift: Shift = 0
    color_shift: Shift = 0
    mono_black_level: NonNegativeFloat = 0
    color_black_level: NonNegativeFloat = 0
    mono_white_level: PositiveFloat | None = None
    color_white_level: PositiveFloat | None = None
    mono_transfer: Curve | None = None
    color_transfer: Curve | None = None
    white_balance: Gains | Annotated[Literal["auto"], _ANY_CASE] | None = None
    color_matrix: Matrix | None = None
    yuv_range: Annotated[Literal["limited", "full"], _ANY_CASE] = "limited"
    yuv_matrix: Annotated[Literal["bt601", "bt709"], _ANY_CASE] = "bt601"
    search_range: Annotated[float, Field(gt=0, le=0.6)] = 0.3
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        calibrated_side = self.calibration.mono_side if self.calibration else None
        if calibrated_side and self.mono_side not in (None, calibrated_side):
            raise RigError(f"mono_side is {self.mono_side!r}, but the calibration says {calibrated_side!r}.")
        object.__setattr__(self, "mono_side", self.mono_side or calibrated_side or "left")
        if (self.color_width is None) != (self.color_height is None):
            raise RigError("give both color_width and color_height, or neither.")
        mono, color = self.mono, self.color
        if color.format.kind == "gray":
            raise RigError(f"color_format is {color.format.name}, which has no colour. Is it SRGGB8 or RGB24?")
        if self.white_balance is not None and color.format.kind != "bayer":
            raise RigError(f"white_balance applies to Bayer formats, not to {color.format.name}.")
        if self.calibration:
            self.calibration.mono.resized(mono.width, mono.height)
            self.calibration.color.resized(color.width, color.height)
        elif abs(mono.width * color.height / (mono.height * color.width) - 1) > MAX_SHAPE_DIFFERENCE:
            raise RigError(
                f"the mono frame is {mono.width}x{mono.height} and the colour frame {color.width}x{color.height}. "
                "Frames of different shapes need a calibration: see `duolens calibrate`."
            )

    @cached_property
    def mono(self) -> Camera:
        return self._camera("mono", self.width, self.height)

    @cached_property
    def color(self) -> Camera:
        return self._camera("color", self.color_width or self.width, self.color_height or self.height)

    @classmethod
    def camera_of(cls, fields: Mapping[str, Any], role: Role) -> Camera:
        """One camera of a rig whose `fields` are not yet whole, as before its calibration."""
        sides = {side: fields.get(f"{role}_{side}") or fields.get(side) for side in ("width", "height")}
        if None in sides.values():
            raise RigError("headerless frames do not show their size. Give a rig file with their size and format.")
        own = {key: value for key, value in fields.items() if key.startswith(f"{role}_")}
        return getattr(cls(**{**sides, **own}), role)

    def _camera(self, role: Role, width: int, height: int) -> Camera:
        name, stride, shift, black, white, transfer = (
            getattr(self, f"{role}_{fact}")
            for fact in ("format", "stride", "shift", "black_level", "white_level", "transfer")
        )
        # Tegra's driver has no gray formats, so there a mono sensor announces a Bayer one.
        layout = parse_format(name).as_gray() if role == "mono" else parse_format(name)
        transfer = transfer or ("srgb" if layout.bits > 8 else "none")  # deep RAW is linear; 8 bits have a curve
        return Camera(role, layout, width, height, stride, shift, black, white or 2**layout.bits - 1, transfer)

    @classmethod
    def load(cls, path: str | Path) -> Rig:
        return cls.of_file(path, rig_file.read(path))

    @classmethod
    def of_file(cls, path: str | Path, fields: dict[str, Any]) -> Rig:
        try:
            return cls(**fields)
        except RigError as error:
            raise RigError(f"{path}: {error}") from None

    def save(self, path: str | Path) -> None:
        rig_file.write(path, self.fields())

    def fields(self) -> dict[str, Any]:
        """The side, and every other field that differs from its default, as plain values."""
        return TypeAdapter(Rig).dump_python(self, mode="json", exclude_defaults=True)
