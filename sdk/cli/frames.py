"""The commands that turn frames into pictures."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from duolens import api
from duolens.cli.clips import fuse_clip
from duolens.cli.options import (
    BackendName,
    Model,
    Output,
    RigFile,
    Threads,
    Tolerance,
    View,
    check_not_an_input,
    parse_balance,
    parse_exposure,
    parse_size,
)
from duolens.runtime.errors import DuolensError
from duolens.runtime.io import sinks
from duolens.runtime.io.images import FRAME_SUFFIXES, RAW_SUFFIXES, check_image_suffix, write_image
from duolens.runtime.io.loading import load_frame

# Text, because a Path would fold the two slashes of a URL into one.
Sink = Annotated[
    str, Option("--output", "-o", help="A file, folder, pattern such as out/%04d.jpg, URL or GStreamer pipeline.")
]
Source = Annotated[str, Argument(help="An image, folder, video, .raw file, /dev/video device or GStreamer pipeline.")]
Side = Annotated[str | None, Option(help="left, right, top or bottom. By default it is worked out.")]
ColorFormat = Annotated[str | None, Option(help="The colour camera's format, such as SRGGB8.")]
MonoFormat = Annotated[str | None, Option(help="The mono camera's format, such as Y12.")]
Stops = Annotated[str, Option(metavar="STOPS|auto", help="Digital gain: 1 doubles the light; auto follows the scene.")]
Balance = Annotated[
    str | None, Option(metavar="R,G,B|auto", help="Gains for a Bayer camera, in place of the rig's or the file's.")
]
Temporal = Annotated[bool, Option(help="Use earlier frames too, in the colour view.")]
Gate = Annotated[bool, Option(help="Leave out the mono camera when it is faulty or does not match.")]
Rate = Annotated[float | None, Option(min=0.1, max=1000, help="Frames per second of a video made from images.")]


def fuse(
    mono: Source,
    color: Source,
    output: Sink,
    rig: RigFile = None,
    model: Model = "fast",
    mono_side: Side = None,
    color_format: ColorFormat = None,
    mono_format: MonoFormat = None,
    view: View = None,
    exposure: Stops = "0",
    white_balance: Balance = None,
    temporal: Temporal = True,
    gate: Gate = True,
    backend: BackendName = "auto",
    threads: Threads = None,
    fps: Rate = None,
) -> None:
    """Fuse two images, two folders or two videos."""
    formats = {"color_format": color_format, "mono_format": mono_format}
    fields = api.rig_fields(rig, mono_side=mono_side, white_balance=parse_balance(white_balance), **formats)
    options: dict[str, Any] = {"model": model, "backend": backend, "threads": threads, "gate": gate}
    options |= {"view": view, "exposure": parse_exposure(exposure)}
    are_images = [_is_one_frame(source, output) for source in (mono, color)]
    if not any(are_images):
        return fuse_clip(mono, color, output, fields, options, {"temporal": temporal}, fps)
    if not all(are_images):
        raise DuolensError(f"{mono if are_images[0] else color} is one image, but the other input is not.")
    if not sinks.is_on_disk(output):
        raise DuolensError("two images make one image file. A URL or a GStreamer pipeline takes a stream.")
    check_not_an_input(Path(output), mono, color)
    check_image_suffix(Path(output))
    with ThreadPoolExecutor(2) as readers:
        frames = list(readers.map(load_frame, (mono, color), ("mono", "color")))
    result = api.fuse(frames[0], frames[1], **options, **fields)
    write_image(output, result.image)
    outcome = "fused" if result.fused else f"from one camera alone, because {result.reason}"
    print(f"{output}: {outcome} (score {result.score:.1f} dB)")


def _is_one_frame(source: str, output: str) -> bool:
    """A headerless file may hold many frames, so the output tells."""
    suffix = Path(source).suffix.lower()
    return suffix in FRAME_SUFFIXES and not (suffix in RAW_SUFFIXES and sinks.takes_many_frames(output))


def stream(
    mono: Source,
    color: Source,
    output: Sink,
    rig: Annotated[Path, Option(help="A rig file.")],
    model: Model = "fast",
    view: View = None,
    exposure: Stops = "0",
    white_balance: Balance = None,
    temporal: Temporal = True,
    gate: Gate = True,
    backend: BackendName = "auto",
    threads: Threads = None,
    fps: Rate = None,
    tolerance: Tolerance = None,
    keep_unpaired: Annotated[bool, Option(help="Use a colour frame with no partner by itself.")] = False,
    frames: Annotated[int | None, Option(min=1, help="Stop after this many frames.")] = None,
) -> None:
    """Fuse two cameras until they end or Ctrl-C, into a video, numbered images, a URL or a GStreamer pipeline."""
    fields = api.rig_fields(rig, white_balance=parse_balance(white_balance))
    options: dict[str, Any] = {"model": model, "backend": backend, "threads": threads, "gate": gate}
    options |= {"view": view, "exposure": parse_exposure(exposure)}
    stream_options = {"tolerance": tolerance, "keep_unpaired": keep_unpaired, "temporal": temporal}
    fuse_clip(mono, color, output, fields, options, stream_options, fps, frames)


def demosaic(
    raw: Annotated[Path, Argument(help="A mosaic: an image, a DNG or a headerless file.")],
    output: Output,
    format: Annotated[
        str | None, Option(help="Such as SRGGB8, which is the default for files that do not say.")
    ] = None,
    size: Annotated[str | None, Option(help="WIDTHxHEIGHT of a headerless file.")] = None,
    rig: RigFile = None,
    model: Model = "fast",
    backend: BackendName = "auto",
    threads: Threads = None,
) -> None:
    """Demosaic a clean Bayer frame with the network alone."""
    check_not_an_input(output, raw)
    check_image_suffix(output)
    fields = api.rig_fields(rig) | (dict(zip(("width", "height"), parse_size(size, "--size"))) if size else {})
    write_image(output, api.demosaic(raw, format, model, backend=backend, threads=threads, **fields))
