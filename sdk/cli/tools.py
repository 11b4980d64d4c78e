"""The commands that show, time and test an installation."""

import logging
from pathlib import Path
from typing import Annotated

import cv2
import typer
from typer import Option

from duolens.api import Pipeline, rig_fields
from duolens.cli.options import AsJson, BackendName, Model, RigFile, Threads, parse_size, print_json, print_table
from duolens.runtime.errors import DuolensError
from duolens.runtime.io.images import write_image
from duolens.runtime.io.loading import infer_rig, load_frame
from duolens.runtime.rig.rig import Rig


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write to.")] = Path("duolens-demo"),
    model: Model = "fast",
    backend: BackendName = "auto",
) -> None:
    """Fuse a real stereo pair, and write a picture of the result."""
    from duolens.bench import time_calls
    from duolens.calibration.evaluation.metrics import psnr
    from duolens.demo import contact_sheet
    from duolens.sample import CREDIT, sample_capture

    shot = sample_capture()
    assert shot.truth is not None and shot.color_truth is not None
    with Pipeline(shot.rig, model, backend) as pipeline:
        result = pipeline.process(shot.mono, shot.color)
        timing = time_calls(lambda: pipeline.process(shot.mono, shot.color), 0.3)
    camera = cv2.cvtColor(shot.color, cv2.COLOR_BayerRGGB2RGB_EA)
    before, after = psnr(camera, shot.color_truth), psnr(result.image, shot.truth if result.fused else shot.color_truth)
    panels = [
        ("Mono camera", cv2.cvtColor(shot.mono, cv2.COLOR_GRAY2RGB), False),
        (f"Colour camera, {before:.1f} dB", camera, True),
        (f"duolens, {after:.1f} dB", result.image, not result.fused),
    ]
    files = {"mono": shot.mono, "bayer": shot.color, "result": result.image, "demo": contact_sheet(panels)}
    for name, image in files.items():
        write_image(output / f"{name}.png", image)
    print(f"Scene: {CREDIT}; the cameras' noise is simulated.")
    print(f"PSNR: colour camera {before:.1f} dB, duolens {after:.1f} dB {result.reason}".rstrip())
    print(
        f"Time: {timing['median_ms']:.1f} ms for {shot.rig.mono} on {pipeline.backend.name} ({pipeline.backend.device})"
    )
    print(f"Picture: {output / 'demo.png'}")


def bench(
    model: Model = "fast",
    size: Annotated[str, Option(help="WIDTHxHEIGHT of the sample scene, shot as mono and Bayer.")] = "1280x800",
    frames: Annotated[tuple[Path, Path] | None, Option(help="Your own mono and colour frame instead.")] = None,
    rig: RigFile = None,
    backend: BackendName = "auto",
    threads: Threads = None,
    seconds: Annotated[float, Option(min=0, max=600, help="How long to time whole frames.")] = 2,
    as_json: AsJson = False,
) -> None:
    """Time each stage and whole frames, and count their work and memory."""
    from duolens.bench import bench
    from duolens.sample import sample_capture

    if frames:
        loaded = load_frame(frames[0], "mono"), load_frame(frames[1], "color")
        shooting, mono, color = infer_rig(*loaded, rig_fields(rig)), loaded[0].data, loaded[1].data
    elif rig:
        raise DuolensError("--rig needs --frames MONO COLOR: two frames of that rig.")
    else:
        checked = Rig(*parse_size(size, "--size"), "SRGGB8")
        shot = sample_capture((checked.width, checked.height))
        shooting, mono, color = shot.rig, shot.mono, shot.color
    figures = bench(shooting, mono, color, model, seconds, backend=backend, threads=threads)
    if as_json:
        return print_json(figures)
    print_table(f"{model}, {shooting.mono} + {shooting.color}", figures.pop("stages"), 2)
    for name, value in figures.items():
        print(f"{name.replace('_', ' ')}: {round(value, 2) if isinstance(value, float) else value}")


def doctor(model: Model = "fast", as_json: AsJson = False) -> None:
    """List what is installed, and test each backend. Exits 1 if one gives wrong pictures, or if none works."""
    from duolens.doctor import automatic_choice, self_test, versions

    logging.getLogger("duolens").setLevel(logging.WARNING)  # the table below names each backend
    found, backends, (automatic, reason) = versions(), self_test(model), automatic_choice(model)
    if as_json:
        print_json({"versions": found, "backends": backends, "auto": automatic, "auto_reason": reason})
    else:
        print(*(f"{name:16} {version or '-'}" for name, version in found.items()), "", sep="\n")
        for row in backends:
            print(f"{row['backend']}: {row['status']}. {row['detail']}")
        print(f"auto picks {automatic or 'nothing'} {reason}")
    statuses = {row["status"] for row in backends}
    raise typer.Exit(int("FAILED" in statuses or "ok" not in statuses))
