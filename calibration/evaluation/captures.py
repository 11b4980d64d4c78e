"""Folders of captures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from duolens.calibration.evaluation.simulate import mosaic, simulate
from duolens.runtime.backends import Weights
from duolens.runtime.errors import DuolensError, FrameError, RigError
from duolens.runtime.io.images import list_frames, read_rgb
from duolens.runtime.io.loading import Loaded, infer_rig, load_frame
from duolens.runtime.pipeline import Pipeline
from duolens.runtime.rig.rig import Rig


@dataclass(frozen=True)
class Scene:
    """Two files: a rig's mono and colour frames, or the left and right views of a colour stereo pair."""

    name: str
    first: Path
    second: Path
    is_stereo: bool


def find_scenes(folder: str | Path) -> list[Scene]:
    """Every <scene>/mono.* with color.*, and <scene>/left.* with right.*, at any depth below `folder`."""
    by_scene: dict[Path, dict[str, Path]] = {}
    for path in list_frames(folder, "**/*"):
        role = path.stem.lower().replace("colour", "color")
        if role in ("mono", "color", "left", "right"):
            rival = by_scene.setdefault(path.parent, {}).setdefault(role, path)
            if rival != path:
                raise DuolensError(f"{path.parent} holds both {rival.name} and {path.name}. Keep one.")
    scenes = []
    for parent, files in by_scene.items():
        roles = ("mono", "color") if files.keys() & {"mono", "color"} else ("left", "right")
        for role in roles:
            if role not in files:
                raise DuolensError(f"{parent} has no {role}.* beside {next(iter(files.values())).name}.")
        name = parent.resolve().name if parent == Path(folder) else parent.relative_to(folder).as_posix()
        scenes.append(Scene(name, files[roles[0]], files[roles[1]], roles[0] == "left"))
    if not scenes:
        raise DuolensError(f"{folder} holds no <scene>/mono.* and color.*, and no <scene>/left.* and right.*.")
    return scenes


@dataclass(frozen=True)
class Capture:
    name: str
    rig: Rig
    mono: Any
    color: Any
    truth: np.ndarray | None = None  # the mono camera's view in colour
    color_truth: np.ndarray | None = None
    light: str = ""  # the simulated one, if any
    earlier: tuple[tuple[Any, Any], ...] = ()  # the pairs that a stream gets before this one

    @property
    def condition(self) -> str:
        """What was simulated for the colour view, such as "dusk" or "night video". Empty for a capture as it came."""
        return f"{self.light} video".strip() if self.earlier else self.light


def read_stereo(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    left, right = read_rgb(scene.first), read_rgb(scene.second)
    if left.shape != right.shape:
        raise DuolensError(f"{scene.first} and {scene.second} differ in size.")
    return left, right


def simulated(scene: Scene, setup: int, *, bayer: bool = False) -> Capture:
    left, right = read_stereo(scene)
    mono, color = simulate(left, right, setup, scene.first.parent.name)
    color, layout = (mosaic(color), "SRGGB8") if bayer else (color, "RGB24")
    return Capture(
        scene.name, infer_rig(Loaded(mono), Loaded(color), {"color_format": layout}), mono, color, left, right
    )


def load_captures(scenes: list[Scene], fields: Mapping[str, Any], weights: Weights) -> Iterator[Capture]:
    """A rig's captures, read as its `fields` say. Stereo pairs alternate between RGB and Bayer, and noise setups."""
    for index, scene in enumerate(scenes):
        try:
            if scene.is_stereo:
                yield simulated(scene, 1 + index // 2 % 2, bayer=index % 2 == 1)
                continue
            mono, color = load_frame(scene.first, "mono"), load_frame(scene.second, "color")
            rig = infer_rig(mono, color, fields)
            if "mono_side" not in fields:
                with Pipeline(rig, weights) as pipeline:
                    rig = replace(rig, mono_side=pipeline.find_side(mono.data, color.data))
            yield Capture(scene.name, rig, mono.data, color.data)
        except (FrameError, RigError) as error:
            raise type(error)(f"{scene.first.parent}: {error}") from error


def spread_over(scenes: list[Scene], count: int) -> list[Scene]:
    """At most `count` scenes, evenly from all."""
    return [scenes[index * len(scenes) // count] for index in range(count)] if len(scenes) > count else scenes
