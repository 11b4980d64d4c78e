"""The commands that make and check bundles."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from duolens.cli.options import (
    AsJson,
    BackendName,
    MaxLoss,
    Output,
    RigFile,
    print_json,
    print_table,
)

CAPTURES_HELP = "A folder of <scene>/mono.* and color.*, or of <scene>/left.* and right.*."


def convert(
    model: Annotated[str, Argument(help="fast, quality, paper, or the path of a checkpoint or bundle.")],
    output: Output,
    to: Annotated[str, Option(help="onnx or tensorrt.")] = "onnx",
    precision: Annotated[str | None, Option(help="fp32, fp16 or int8. By default a bundle's own, or fp32.")] = None,
    captures: Annotated[Path | None, Option(help=f"For INT8. {CAPTURES_HELP}")] = None,
    rig: RigFile = None,
    max_loss: MaxLoss = 0.1,
    output_format: Annotated[str, Option(help="The pipeline's output that the engines are for.")] = "RGB24",
    view: Annotated[str | None, Option(help="color or mono: the engines' view. By default the model's own.")] = None,
) -> None:
    """Make a bundle of ONNX graphs, and of TensorRT engines for one rig."""
    from duolens import deploy

    choices: dict[str, Any] = {"to": to.lower(), "precision": precision and precision.lower(), "view": view}
    bundle = deploy.convert(
        model, output, captures=captures, rig=rig, max_loss=max_loss, output_format=output_format.upper(), **choices
    )
    manifest = bundle.manifest
    print(f"{output}: {manifest.precision}, {output.stat().st_size / 1e6:.2f} MB, {len(bundle.engines)} engines")
    for graph, share in manifest.int8_shares.items():
        kept = sum(layer.startswith(f"{graph}/") for layer in manifest.float_layers)
        print(f"  {graph}: {share:.0%} of its convolutions' multiply-adds in INT8; {kept} layers left in float")


def verify(
    bundle: Annotated[str, Argument(help="The bundle to check.")],
    captures: Annotated[Path, Option(help=CAPTURES_HELP)],
    against: Annotated[str | None, Option(help="Its float model, unless that is a shipped one.")] = None,
    rig: RigFile = None,
    backend: BackendName = "auto",
    view: Annotated[str | None, Option(help="color or mono. By default every view of the model.")] = None,
    max_loss: MaxLoss = 0.1,
    max_frame_loss: Annotated[float | None, Option(help="For the worst frame. By default 3 × --max-loss.")] = None,
    layers: Annotated[bool, Option(help="Rank the layers that cost most.")] = True,
    report: Annotated[Path | None, Option(help="Write an HTML report here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a bundle beside its float model. Exits 1 past the limits."""
    from duolens import deploy
    from duolens.calibration.verification.report import write_report
    from duolens.runtime.files import atomic
    from duolens.weights import files_of

    if report:
        inputs = files_of(bundle) + files_of(against or bundle) + ([rig] if rig else [])
        deploy.check_not_overwritten(report, inputs, captures)
    with atomic(report) if report else nullcontext() as partial:
        found = deploy.verify(
            bundle,
            captures,
            against=against,
            rig=rig,
            backend=backend,
            view=view,
            max_loss=max_loss,
            max_frame_loss=max_frame_loss,
            rank_layers=layers,
        )
        if partial:
            write_report(found, partial)
    content = found.to_json()
    if as_json:
        print_json(content)
    else:
        rows = [
            {"path": name, "frame": which, **{measure: values[which] for measure, values in measures.items()}}
            for name, measures in content["results"].items()
            for which in ("mean", "worst")
        ]
        estimated = "; a loss with no truth is estimated" if content["loss_is_estimated"] else ""
        frames = f"{found.frames} frames" + (
            f" and {found.simulated_frames} simulated" if found.simulated_frames else ""
        )
        print_table(f"{found.source} in {found.precision} on {found.backend}, {frames}{estimated}", rows)
        if found.layers:
            print_table("The layers that cost most", content["layers"][:5], 1)
        print(f"gate decisions changed: {len(found.gate_changes)}; non-finite frames: {len(found.non_finite)}")
        print("passed" if found.passed else "\n".join(f"FAILED: {failure}" for failure in found.failures))
    raise typer.Exit(0 if found.passed else 1)
