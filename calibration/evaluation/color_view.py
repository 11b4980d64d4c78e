"""The colour view's scores: by light, and in video."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from duolens.calibration.evaluation.captures import Capture, Scene, find_scenes, load_captures, read_stereo
from duolens.calibration.evaluation.lighting import (
    VIDEO_EVERY,
    LitScene,
    StereoScene,
    lit_scene,
    panning_video,
    still_video,
)
from duolens.calibration.evaluation.metrics import psnr, ssim
from duolens.calibration.verification.trials import run_trial
from duolens.runtime.backends import Weights
from duolens.runtime.errors import DuolensError

Table = list[dict[str, Any]]
log = logging.getLogger(__name__)


def stereo_scenes(scenes: Iterable[Scene]) -> Iterator[LitScene]:
    return (StereoScene(scene.first.parent.name, *read_stereo(scene)) for scene in scenes)


def captured_scenes(folder: Path, fields: Mapping[str, Any], judge: Weights) -> Iterator[LitScene]:
    """The captures that are bright enough to be their own truth, which is the picture that `judge` makes of them."""
    too_dark, scenes = [], find_scenes(folder)
    for capture in load_captures(scenes, fields, judge):
        if (scene := lit_scene(capture, judge)).lights:
            yield scene
        else:
            too_dark.append(capture.name)
    if len(too_dark) == len(scenes):
        raise DuolensError(f"the captures in {folder} are too noisy to be their own truth. Record some in good light.")
    if too_dark:
        log.warning("left out, as too noisy to be their own truth: %s", ", ".join(too_dark))


def color_view_tables(weights: Weights, datasets: Mapping[str, Iterable[LitScene]], backend: str) -> dict[str, Table]:
    by_light, by_motion = defaultdict(list), defaultdict(list)
    for name, scenes in datasets.items():
        for index, scene in enumerate(tqdm(scenes, name, leave=False, disable=None)):
            for light in scene.lights:
                by_light[name, light].append(_single_frame(weights, scene, light, backend))
            if index % VIDEO_EVERY == 0:
                for motion, video in _night_videos(scene):
                    by_motion[name, motion].append(_video(weights, video, backend))
    return {"light": _table(by_light, "light"), "video": _table(by_motion, "motion")}


def _table(groups: Mapping[tuple[str, str], list[dict[str, float]]], kind: str) -> Table:
    return [
        {"dataset": dataset, kind: group, "frames": len(rows)}
        | {measure: float(np.mean([row[measure] for row in rows])) for measure in rows[0]}
        for (dataset, group), rows in groups.items()
    ]


def _single_frame(weights: Weights, scene: LitScene, light: str, backend: str) -> dict[str, float]:
    capture = scene.at(light)
    assert capture.color_truth is not None
    trial = run_trial(weights, capture, ["color"], backend)
    both = psnr(trial.images["color"], capture.color_truth)
    alone = _psnr(weights, replace(capture, mono=scene.capped_mono(light)), backend)
    return {
        "electrons": scene.lights[light],
        "psnr": both,
        "ssim": ssim(trial.images["color"], capture.color_truth),
        "mono_capped": alone,
        "gain": both - alone,
        "fused_share": trial.verdicts["color"].refusal is None,
    }


def _night_videos(scene: LitScene) -> Iterator[tuple[str, Capture]]:
    yield "still", still_video(scene, "night")
    if isinstance(scene, StereoScene):
        yield "pan", panning_video(scene, "night")


def _video(weights: Weights, video: Capture, backend: str) -> dict[str, float]:
    streamed, single = _psnr(weights, video, backend), _psnr(weights, replace(video, earlier=()), backend)
    return {"psnr": streamed, "single_frame": single, "gain": streamed - single}


def _psnr(weights: Weights, capture: Capture, backend: str) -> float:
    assert capture.color_truth is not None
    return psnr(run_trial(weights, capture, ["color"], backend).images["color"], capture.color_truth)
