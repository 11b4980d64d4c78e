"""Runs a bundle as deployed beside its float model, and says what the difference is."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from operator import neg, pos
from typing import Any

import numpy as np

from duolens.calibration.evaluation import metrics
from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.verification.trials import REAL_GRAPHS_ON_CPU, Trial, paths_of, run_trial, truth_of
from duolens.runtime.backends import Weights
from duolens.runtime.errors import DuolensError
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.pipeline import BackendChoice

# With no truth, the loss is what the measured difference would add to a result of this PSNR.
ASSUMED_PSNR = 35.0
ASSUMED_DEMOSAIC_PSNR = 38.0
STAGE_FRAMES = 6
VIDEO = "video"  # the row of the colour view's streams
WORST_SHOWN = 4
GATE_CHANGES_ALLOWED = 0.05
SCORE_DRIFT_ALLOWED = 1.0  # dB


@dataclass(frozen=True)
class Limits:
    mean_loss: float = 0.1
    worst_loss: float = 0.3

    def __post_init__(self) -> None:
        if not (0 <= self.mean_loss < math.inf and 0 <= self.worst_loss < math.inf):
            raise DuolensError(
                f"loss limits must be numbers of dB, 0 or more, not {self.mean_loss} and {self.worst_loss}."
            )

    @classmethod
    def of(cls, max_loss: float, max_frame_loss: float | None = None) -> Limits:
        return cls(max_loss, 3 * max_loss if max_frame_loss is None else max_frame_loss)


@dataclass(frozen=True)
class Difference:
    """One frame on one path, against the float model."""

    name: str
    psnr_to_float: float
    loss: float  # dB against the truth, or estimated where there is none
    psnr: float | None  # against the truth
    ssim: float
    color_difference: float
    brightness_bias: float


# For each measure, what grows as a frame gets worse.
_BADNESS: dict[str, Callable[[float], float]] = {
    "psnr_to_float": neg,
    "loss": pos,
    "psnr": neg,
    "ssim": neg,
    "color_difference": pos,
    "brightness_bias": abs,
}


@dataclass(frozen=True)
class Exhibit:
    loss: float
    title: str
    expected: np.ndarray
    found: np.ndarray


@dataclass
class Verification:
    source: str
    precision: str
    backend: str
    limits: Limits
    paths: tuple[str, ...]
    rows: dict[str, list[Difference]] = field(default_factory=dict)  # each path, light, and stage on its own
    frames: int = 0
    simulated_frames: int = 0  # in other lights, and at the ends of videos
    broken_graphs: list[str] = field(default_factory=list)  # what is wrong with each, on a made scene
    non_finite: list[str] = field(default_factory=list)
    gate_changes: list[str] = field(default_factory=list)
    score_drifts: dict[str, list[float]] = field(default_factory=dict)  # by view
    layers: list[tuple[str, float]] = field(default_factory=list)  # each with the PSNR to float that it alone gives
    exhibits: list[Exhibit] = field(default_factory=list)

    @property
    def judged_rows(self) -> list[str]:
        return [row for row in (*self.paths, VIDEO) if row in self.rows]

    @property
    def failures(self) -> list[str]:
        found = self.broken_graphs + [text for path in self.judged_rows for text in self.path_failures(path)]
        if self.non_finite:
            found.append(f"{len(self.non_finite)} frames gave values that are not finite")
        # One frame on the gate's threshold may fall either way.
        if len(self.gate_changes) > max(1, GATE_CHANGES_ALLOWED * self.frames):
            found.append(f"the gate decided otherwise on {len(self.gate_changes)} frames")
        for view, drifts in self.score_drifts.items():
            if np.mean(drifts) > SCORE_DRIFT_ALLOWED:
                found.append(f"the {view} view's score moved by {np.mean(drifts):.1f} dB on average")
        return found

    @property
    def passed(self) -> bool:
        return not self.failures

    def path_failures(self, path: str) -> list[str]:
        return check_losses(path, [row.loss for row in self.rows.get(path, [])], self.limits)

    def summary(self, row: str) -> dict[str, dict[str, Any]]:
        """The mean and the worst frame of each measure, over the frames that have it."""
        table = {}
        for measure, badness in _BADNESS.items():
            found = [(getattr(difference, measure), difference.name) for difference in self.rows[row]]
            if known := [(value, name) for value, name in found if value is not None]:
                worst, name = max(known, key=lambda pair: badness(pair[0]))
                mean = float(np.mean([value for value, _ in known]))
                table[measure] = {"mean": mean, "worst": worst, "worst_frame": name}
        return table

    def to_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "failures": self.failures,
            **{name: getattr(self, name) for name in ("source", "precision", "backend", "frames", "simulated_frames")},
            "limits": asdict(self.limits),
            "loss_is_estimated": any(frame.psnr is None for row in self.judged_rows for frame in self.rows[row]),
            "results": {row: self.summary(row) for row in self.rows},
            "non_finite": self.non_finite,
            "gate_changes": self.gate_changes,
            "worst_score_drift": max(map(max, self.score_drifts.values()), default=0.0),
            "layers": [{"layer": layer, "psnr_to_float": psnr} for layer, psnr in self.layers],
        }


def check_losses(path: str, losses: list[float], limits: Limits) -> list[str]:
    checks = (("on average", np.mean, limits.mean_loss), ("on its worst frame", np.max, limits.worst_loss))
    return [
        f"the {path} path loses {measure(losses):.3f} dB {where}; the limit is {limit:.3g}"
        for where, measure, limit in checks
        if losses and not measure(losses) <= limit
    ]


def loss_of(path: str, found: np.ndarray, expected: np.ndarray, truth: np.ndarray | None) -> float:
    if truth is not None:
        return metrics.psnr(expected, truth) - metrics.psnr(found, truth)
    assumed = ASSUMED_DEMOSAIC_PSNR if path == "demosaic" else ASSUMED_PSNR
    return 10 * math.log10(1 + 10 ** ((assumed - metrics.psnr(found, expected)) / 10))


def compare(
    deployed: Weights, reference: Bundle, captures: Iterable[Capture], report: Verification, backend: BackendChoice
) -> None:
    """Fills `report`. On the first few captures, the stages of each view's usual picture are also run one at a time."""
    for capture in captures:
        if not (paths := [path for path in paths_of(reference.spec, capture) if path in report.paths]):
            continue
        expected = run_trial(reference, capture, paths, REAL_GRAPHS_ON_CPU)
        found = run_trial(deployed, capture, paths, backend)
        _note_gate(report, capture.name, found, expected)
        for path in paths:
            difference = _difference(path, capture, found, expected)
            for row in _rows_of(path, capture):
                report.rows.setdefault(row, []).append(difference)
            report.exhibits.append(
                Exhibit(difference.loss, f"{capture.name}: {path}", expected.images[path], found.images[path])
            )
        report.exhibits = sorted(report.exhibits, key=lambda exhibit: -exhibit.loss)[:WORST_SHOWN]
        if capture.condition:
            report.simulated_frames += 1
            continue
        if report.frames < STAGE_FRAMES and isinstance(deployed, Bundle):
            for (path, stage), names in _stages(reference, paths).items():
                alone = replace(reference, graphs=reference.graphs | {name: deployed.graphs[name] for name in names})
                difference = _difference(path, capture, run_trial(alone, capture, [path], backend), expected)
                report.rows.setdefault(f"{stage} alone", []).append(difference)
        report.frames += 1


def _rows_of(path: str, capture: Capture) -> list[str]:
    if capture.earlier:
        return [VIDEO]
    return [path, f"{path} at {capture.light}"] if capture.light else [path]


def _stages(bundle: Bundle, paths: list[str]) -> dict[tuple[str, str], list[str]]:
    """The names of the graphs with weights on each view's usual path, by path and stage."""
    usual_paths, stages = [view.paths[0] for view in bundle.spec.views.values()], defaultdict(list)
    for graph in bundle.spec.graphs:
        if graph.path in usual_paths and graph.path in paths:
            stages[graph.path, graph.stage].append(graph.name)
    return stages


def _difference(path: str, capture: Capture, found: Trial, expected: Trial) -> Difference:
    images, truth = (found.images[path], expected.images[path]), truth_of(capture, path)
    return Difference(
        capture.name,
        metrics.psnr(*images),
        loss_of(path, *images, truth),
        None if truth is None else metrics.psnr(images[0], truth),
        metrics.ssim(*images),
        metrics.color_difference(*images),
        metrics.brightness_bias(*images),
    )


def _note_gate(report: Verification, name: str, found: Trial, expected: Trial) -> None:
    pairs = [(found.verdicts[view], expected.verdicts[view]) for view in expected.verdicts]
    if any(math.isnan(deployed.score) for deployed, _ in pairs):
        report.non_finite.append(name)
    for view, (deployed, exact) in zip(expected.verdicts, pairs):
        if not math.isnan(drift := abs(deployed.score - exact.score)):
            report.score_drifts.setdefault(view, []).append(drift)
    if any((deployed.refusal is None) != (exact.refusal is None) for deployed, exact in pairs):
        report.gate_changes.append(name)
