"""Verification of a bundle on a folder of captures."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from tqdm import tqdm

from duolens.calibration.evaluation.captures import find_scenes, load_captures, spread_over
from duolens.calibration.verification.verification import Limits, Verification, compare
from duolens.runtime.backends import Weights, open_backend
from duolens.runtime.errors import ModelError, require
from duolens.runtime.model.bundle import Bundle

STAGE_FRAMES = 6
RANKED_FRAMES = 4


def verify_bundle(
    deployed: Weights,
    reference: Bundle,
    captures: str | Path,
    limits: Limits,
    fields: Mapping[str, Any],
    backend: str = "auto",
    *,
    rank_layers: bool = True,
) -> Verification:
    bundle = deployed.bundle()
    if reference.manifest.precision != "fp32":
        raise ModelError(f"the model to compare against is {reference.manifest.precision}; it must be FP32.")
    if bundle.spec != reference.spec:
        raise ModelError(f"{bundle.manifest.source} and {reference.manifest.source} are different architectures.")
    with closing(open_backend(backend, deployed)) as chosen:
        report = Verification(bundle.manifest.source, bundle.manifest.precision, chosen.name, limits)
    scenes = find_scenes(captures)
    if rank_layers:
        require("onnx", "ranking layers", "Install onnx, or pass --no-layers.")
    shots = tqdm(load_captures(scenes, fields, reference), "verifying", len(scenes), leave=False, disable=None)
    compare(deployed, reference, shots, report, STAGE_FRAMES)
    if rank_layers:
        from duolens.calibration.verification import sensitivity

        feeds = sensitivity.record_inputs(
            reference, load_captures(spread_over(scenes, RANKED_FRAMES), fields, reference)
        )
        report.layers = [(str(cost), cost.psnr) for cost in sensitivity.rank_layers(reference, bundle.graphs, feeds)]
    return report
