"""The pipeline with models by name, and the one-shot calls."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from duolens.runtime import pipeline
from duolens.runtime.demosaicker import run_demosaic
from duolens.runtime.io.loading import Loaded, check_one_frame, infer_rig, load_frame
from duolens.runtime.pixels.frames import Result
from duolens.runtime.pixels.mistakes import check_mosaic, check_pair
from duolens.runtime.pixels.parallax import side_from_parallax
from duolens.runtime.rig import rig_file
from duolens.runtime.rig.rig import Rig
from duolens.runtime.views.controls import Exposure
from duolens.weights import ModelLike, find_weights


class Pipeline(pipeline.Pipeline):
    """Fuses the frames of one rig. It may be called from any thread; close it, or use it in a `with` block.

    `model` is "fast", "quality", "paper", or the path of a bundle or checkpoint. `backend` is "auto", "onnxruntime",
    "tensorrt" or "torch". `view` is "color" or "mono", by default the first that the model has. `exposure` is in stops,
    or "auto". `maps` adds the disparity and the trust to each result. With `gate=False` every frame is fused.
    `output_format` is "RGB24", "BGR24", "RGBA32" or "NV12".
    """

    def __init__(
        self,
        rig: Rig,
        model: ModelLike = "fast",
        backend: str = "auto",
        *,
        view: str | None = None,
        exposure: Exposure = 0,
        maps: bool = False,
        threads: int | None = None,
        gate: bool = True,
        output_format: str = "RGB24",
    ) -> None:
        super().__init__(
            rig,
            find_weights(model),
            backend,
            view=view,
            exposure=exposure,
            maps=maps,
            threads=threads,
            gate=gate,
            output_format=output_format,
        )


def rig_fields(rig: Rig | str | Path | None, **overrides: Any) -> dict[str, Any]:
    if rig is None or isinstance(rig, Rig):
        known = rig.fields() if rig else {}
    else:
        written = rig_file.read(rig)
        known = Rig.of_file(rig, written).fields()
        if "mono_side" not in written:
            del known["mono_side"]
    return known | {name: value for name, value in overrides.items() if value is not None}


def open_for(mono: Loaded, color: Loaded, fields: dict[str, Any], **options: Any) -> Pipeline:
    """A pipeline for frames like these, unless they show a mistake. If `fields` names no side, they decide it."""
    rig = infer_rig(mono, color, fields)
    check_one_frame(mono, rig.mono)
    check_one_frame(color, rig.color)
    check_pair(mono.data, color.data, rig)
    options["model"] = find_weights(options.get("model", "fast"))
    if "mono_side" in fields or rig.calibration:
        return Pipeline(rig, **options)
    if side := side_from_parallax(mono.data, color.data, rig):
        return Pipeline(replace(rig, mono_side=side), **options)
    # The scene is hard to read, so the model's own matcher decides between left and right.
    opened = Pipeline(rig, **options)
    try:
        side = opened.find_side(mono.data, color.data)
    except BaseException:
        opened.close()
        raise
    if side == rig.mono_side:
        return opened
    opened.close()
    return Pipeline(replace(rig, mono_side=side), **options)


def fuse(
    mono: Any,
    color: Any,
    model: ModelLike = "fast",
    *,
    rig: Rig | str | Path | None = None,
    backend: str = "auto",
    view: str | None = None,
    exposure: Exposure = 0,
    maps: bool = False,
    threads: int | None = None,
    gate: bool = True,
    output_format: str = "RGB24",
    **fields: Any,
) -> Result:
    """Fuse one pair of arrays or files. Other keywords are `Rig`'s fields; sizes and the side are worked out."""
    frames = load_frame(mono, "mono"), load_frame(color, "color")
    options: dict[str, Any] = {"backend": backend, "threads": threads, "gate": gate, "output_format": output_format}
    options |= {"view": view, "exposure": exposure, "maps": maps}
    with open_for(frames[0], frames[1], rig_fields(rig, **fields), model=model, **options) as opened:
        return opened.process(frames[0].data, frames[1].data)


def demosaic(
    raw: Any,
    format: str | None = None,
    model: ModelLike = "fast",
    *,
    backend: str = "auto",
    threads: int | None = None,
    **fields: Any,
) -> np.ndarray:
    """RGB from a clean Bayer mosaic, by the network alone. `format` defaults to the file's own, or to SRGGB8."""
    frame = load_frame(raw, "color")
    if frame.facts.get("color_format") == "RGB24":
        frame = Loaded(frame.data)
    fields["color_format"] = format or fields.get("color_format") or frame.facts.get("color_format", "SRGGB8")
    rig = infer_rig(Loaded(b""), frame, fields)
    check_one_frame(frame, rig.color)
    check_mosaic(frame.data, rig)
    return run_demosaic(frame.data, rig, find_weights(model), backend, threads)
