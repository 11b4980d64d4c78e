"""The commands that turn frames into pictures."""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from tqdm import tqdm
from typer import Argument, Option

from duolens import api
from duolens.cli.options import BackendName, Model, Output, RigFile, Threads, check_not_an_input, parse_size
from duolens.runtime.errors import DuolensError
from duolens.runtime.io import sinks
from duolens.runtime.io.images import FRAME_SUFFIXES, check_image_suffix, write_image
from duolens.runtime.io.loading import load_frame
from duolens.runtime.io.sources import FolderSource, VideoSource, check_same_frames, open_source
from duolens.runtime.rig.rig import Rig

Source = Annotated[str, Argument(help="An image, folder, video, /dev/video device or GStreamer pipeline.")]
Side = Annotated[str | None, Option(help="left, right, top or bottom. By default left or right is worked out.")]
ColorFormat = Annotated[str | None, Option(help="The colour camera's format, such as SRGGB8.")]
Gate = Annotated[bool, Option(help="Return the colour camera's own image when fusion fails.")]
Rate = Annotated[float | None, Option(min=0.1, max=1000, help="Frames per second of a video made from images.")]


def fuse(
    mono: Source,
    color: Source,
    output: Output,
    rig: RigFile = None,
    model: Model = "fast",
    mono_side: Side = None,
    color_format: ColorFormat = None,
    gate: Gate = True,
    backend: BackendName = "auto",
    threads: Threads = None,
    fps: Rate = None,
) -> None:
    """Fuse two images, two folders or two videos."""
    fields = api.rig_fields(rig, mono_side=mono_side, color_format=color_format)
    options: dict[str, Any] = {"model": model, "backend": backend, "threads": threads, "gate": gate}
    are_images = [Path(source).suffix.lower() in FRAME_SUFFIXES for source in (mono, color)]
    if not any(are_images):
        return _run_stream(mono, color, output, fields, options, fps)
    if not all(are_images):
        raise DuolensError(f"{mono if are_images[0] else color} is one image, but the other input is not.")
    check_not_an_input(output, mono, color)
    check_image_suffix(output)
    with ThreadPoolExecutor(2) as readers:
        frames = list(readers.map(load_frame, (mono, color), ("mono", "color")))
    result = api.fuse(frames[0], frames[1], **options, **fields)
    write_image(output, result.image)
    outcome = "fused" if result.fused else f"the colour camera's own image, because {result.reason}"
    print(f"{output}: {outcome} (score {result.score:.1f} dB)")


def stream(
    mono: Source,
    color: Source,
    output: Output,
    rig: Annotated[Path, Option(help="A rig file.")],
    model: Model = "fast",
    gate: Gate = True,
    backend: BackendName = "auto",
    threads: Threads = None,
    fps: Rate = None,
    tolerance: Annotated[float | None, Option(min=0, help="The most skew in a pair, in seconds.")] = None,
    frames: Annotated[int | None, Option(min=1, help="Stop after this many frames.")] = None,
) -> None:
    """Fuse two cameras until they end or Ctrl-C, into a video or numbered images."""
    options = {"model": model, "backend": backend, "threads": threads, "gate": gate}
    _run_stream(mono, color, output, api.rig_fields(rig), options, fps, tolerance, frames)


def _run_stream(
    mono: str,
    color: str,
    output: Path,
    fields: dict[str, Any],
    options: dict[str, Any],
    fps: float | None,
    tolerance: float | None = None,
    limit: int | None = None,
) -> None:
    check_not_an_input(output.parent if "%" in output.name else output, mono, color)
    rig = Rig(**fields) if "width" in fields else None
    first, second = open_source(mono, "mono", rig), open_source(color, "color", rig)
    names = None
    if isinstance(first, FolderSource) and isinstance(second, FolderSource):
        check_same_frames(first, second)
        names = [path.stem for path in first.paths]
    if isinstance(first, FolderSource | VideoSource) and isinstance(second, FolderSource | VideoSource):
        with api.open_for(first.first(), second.first(), fields, **options) as probe:
            rig = probe.rig
    assert rig
    rate = fps or getattr(first, "rate", None) or 30
    to_video = sinks.is_video(output)
    with (
        api.Pipeline(rig, output_format=sinks.video_format(rig) if to_video else "RGB24", **options) as pipeline,
        sinks.video_sink(output, rig, rate) if to_video else sinks.image_sink(output, names) as write,
        pipeline.stream(first, second, tolerance=tolerance) as results,
    ):
        print(f"{rig.mono} + {rig.color} on {pipeline.backend.name} ({pipeline.backend.device})", file=sys.stderr)
        reasons: set[str] = set()
        try:
            total = limit or getattr(first, "count", None)
            for result in tqdm(islice(results, limit), total=total, unit=" frames", disable=None):
                write(result)
                if result.reason and result.reason not in reasons:
                    reasons.add(result.reason)
                    tqdm.write(f"fallback: {result.reason}", sys.stderr)
        finally:
            results.close()
            if results.stats.delivered:
                print(results.stats)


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
