"""The commands that show, time and test an installation."""

import logging
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from duolens.api import Pipeline, rig_fields
from duolens.cli.options import AsJson, BackendName, Model, RigFile, Threads, View, parse_size, print_json, print_table
from duolens.runtime.errors import DuolensError
from duolens.runtime.io.images import check_image_suffix, write_image
from duolens.runtime.io.loading import infer_rig, load_frame
from duolens.runtime.rig.rig import Rig


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write to.")] = Path("duolens-demo"),
    picture: Annotated[Path | None, Option(help="Where to write the picture, if not as demo.png there.")] = None,
    model: Model = "fast",
    backend: BackendName = "auto",
) -> None:
    """Fuse a real stereo pair as sensors would record it at night, and write its frames and a picture."""
    from duolens.bench import time_calls
    from duolens.demo import compare, contact_sheet
    from duolens.sample import CREDIT, raw_sample

    picture = picture or output / "demo.png"
    check_image_suffix(picture)
    shot = raw_sample()
    with Pipeline(shot.rig, model, backend) as pipeline:
        result, panels = compare(pipeline, shot)
        timing = time_calls(lambda: pipeline.process(shot.mono, shot.color), 0.3)
    for name, image in {"mono": shot.mono, "bayer": shot.color, "result": result.image}.items():
        write_image(output / f"{name}.png", image)
    shot.rig.save(output / "rig.yaml")
    write_image(picture, contact_sheet(panels))
    print(f"Scene: {CREDIT}; the sensors' noise at night is simulated.")
    print("RGB PSNR:", *(panel.caption for panel in panels), sep="\n  ")
    if not result.fused:
        print(f"The pair was not fused, because {result.reason}.")
    device = f"{pipeline.backend.name} ({pipeline.backend.device})"
    print(f"Time: {timing['median_ms']:.1f} ms for {shot.rig.mono} + {shot.rig.color} on {device}")
    print(f"Picture: {picture}")


def bench(
    model: Model = "fast",
    view: View = None,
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
    figures = bench(shooting, mono, color, model, seconds, backend=backend, view=view, threads=threads)
    if as_json:
        return print_json(figures)
    print_table(f"{model}, {shooting.mono} + {shooting.color}", figures.pop("stages"), 2)
    print_table("Between the host and the backend, per frame", figures.pop("traffic"), 2)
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
