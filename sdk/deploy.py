"""Convert and verify, with models by name. Users find them in `duolens.convert` and `duolens.calibration`.

`import duolens` imports this module, so what does the work is imported only when it is called.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from duolens.api import rig_fields
from duolens.runtime.errors import DuolensError, ModelError, require, unknown
from duolens.runtime.files import atomic
from duolens.runtime.model.bundle import Bundle, Precision
from duolens.runtime.rig.rig import Rig
from duolens.weights import SHIPPED, ModelLike, files_of, find_weights

if TYPE_CHECKING:
    from duolens.calibration.evaluation.captures import Capture
    from duolens.calibration.verification.verification import Verification

CALIBRATION_CAPTURES = 16


def convert(
    model: ModelLike,
    output: str | Path,
    *,
    to: Literal["onnx", "tensorrt"] = "onnx",
    precision: Precision | None = None,
    captures: str | Path | None = None,
    rig: Rig | str | Path | None = None,
    max_loss: float = 0.1,
    output_format: str = "RGB24",
    view: str | None = None,
) -> Bundle:
    """Write `model` as a bundle. `precision` defaults to a bundle's own, or to FP32.

    Engines are for one `view`, by default the model's own. The graphs of every view are kept.
    """
    from duolens.calibration.verification.verification import Limits

    for name, value, choices in (
        ("target", to, ("onnx", "tensorrt")),
        ("precision", precision, ("fp32", "fp16", "int8")),
    ):
        if value is not None and value not in choices:
            raise DuolensError(unknown(name, value, choices))
    weights, fields, limits = find_weights(model), rig_fields(rig), Limits.of(max_loss)
    view = weights.spec.view_name(view)
    inputs = files_of(model) + ([Path(rig)] if isinstance(rig, str | Path) else [])
    check_not_overwritten(output, inputs, captures)
    if to == "tensorrt":
        if rig is None:
            raise DuolensError("engines are built for one frame size, so --to tensorrt needs --rig.")
        from duolens.runtime.backends.engines import import_tensorrt

        import_tensorrt()
    require("onnx", "converting")
    with atomic(output) as partial:
        bundle = weights.bundle()
        if precision not in (None, bundle.manifest.precision):
            if bundle.manifest.precision != "fp32":
                raise ModelError(f"{model} is already {bundle.manifest.precision}. Convert from its FP32 model.")
            if precision == "fp16":
                from duolens.convert.half import halve_bundle

                bundle = halve_bundle(bundle)
            elif captures is None:
                raise DuolensError("INT8 is calibrated on real frames, so it needs --captures.")
            else:
                from duolens.convert.quantize import quantize

                bundle = quantize(bundle, calibration_captures(captures, fields, bundle), limits)
        if to == "tensorrt":
            from duolens.convert.engines import add_engines

            bundle = add_engines(bundle, Rig(**fields), output_format=output_format, view=view)
        bundle.save(partial)
    return bundle


def calibration_captures(folder: str | Path, fields: Mapping[str, Any], bundle: Bundle) -> list[Capture]:
    """Daylight sets the ranges, and cannot be simulated from dim captures. If they lack it, the sample stands in.

    Rounding shows most on a plain scene, which nobody would think of recording, so one is always added.
    """
    from duolens.calibration.evaluation.captures import find_scenes, load_captures, spread_over
    from duolens.calibration.evaluation.lighting import PLAIN, from_day_to_night
    from duolens.sample import plain_sample, sample_capture

    scenes = spread_over(find_scenes(folder), CALIBRATION_CAPTURES)
    captures = list(from_day_to_night(load_captures(scenes, fields, bundle), bundle))
    if not any(capture.light == "day" for capture in captures):
        captures += [capture for capture in from_day_to_night([sample_capture()], bundle) if capture.condition]
    if "color" in bundle.spec.views:
        plain = from_day_to_night([plain_sample()], bundle)
        captures += [replace(capture, light=PLAIN) for capture in plain if not capture.earlier]
    return captures


def verify(
    bundle: ModelLike,
    captures: str | Path,
    *,
    against: ModelLike | None = None,
    rig: Rig | str | Path | None = None,
    backend: str = "auto",
    max_loss: float = 0.1,
    max_frame_loss: float | None = None,
    view: str | None = None,
    rank_layers: bool = True,
) -> Verification:
    """Run `bundle` beside its float model, in one `view` or all. `max_frame_loss` defaults to 3 × `max_loss`."""
    from duolens.calibration.verification.audit import verify_bundle
    from duolens.calibration.verification.verification import Limits

    deployed, limits = find_weights(bundle), Limits.of(max_loss, max_frame_loss)
    reference = find_weights(against).bundle() if against else _shipped_original(deployed.bundle())
    fields = rig_fields(rig)
    return verify_bundle(deployed, reference, captures, limits, fields, backend, view=view, rank_layers=rank_layers)


def check_not_overwritten(output: str | Path, inputs: list[Path], captures: str | Path | None) -> None:
    """Refuses an `output` that is, by any name, one of `inputs` or a frame of `captures`."""
    from duolens.calibration.evaluation.captures import find_scenes

    if not Path(output).exists():
        return
    frames = [path for scene in find_scenes(captures) for path in (scene.first, scene.second)] if captures else []
    if any(path.exists() and path.samefile(output) for path in inputs + frames):
        raise DuolensError(f"{output} is an input too. Choose another output, so that it is not overwritten.")


def _shipped_original(bundle: Bundle) -> Bundle:
    for name in SHIPPED:
        if (shipped := find_weights(name).bundle()).manifest.weights == bundle.manifest.weights:
            return shipped
    raise ModelError(f"the bundle was made from {bundle.manifest.source}, not a model of this release. Pass --against.")
