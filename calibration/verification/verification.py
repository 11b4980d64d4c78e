"""Runs a bundle as deployed beside its float model, and says what the difference is."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from duolens.calibration.evaluation import metrics
from duolens.calibration.evaluation.captures import Capture
from duolens.calibration.verification.trials import REAL_GRAPHS_ON_CPU, Trial, run_trial, truth_of
from duolens.runtime.backends import Weights
from duolens.runtime.errors import DuolensError
from duolens.runtime.model.bundle import Bundle
from duolens.runtime.pipeline import BackendChoice

# With no truth, the loss is what the measured difference would add to a result of this PSNR.
ASSUMED_PSNR = 35.0
ASSUMED_DEMOSAIC_PSNR = 38.0
STAGE_FRAMES = 6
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
    has_truth: bool
    ssim: float
    color_difference: float
    brightness_bias: float


_WORST = {"psnr_to_float": min, "loss": max, "ssim": min, "color_difference": max}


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
    rows: dict[str, list[Difference]] = field(default_factory=dict)  # each path, and each stage on its own
    frames: int = 0
    broken_graphs: list[str] = field(default_factory=list)  # what is wrong with each, on a made scene
    non_finite: list[str] = field(default_factory=list)
    gate_changes: list[str] = field(default_factory=list)
    score_drifts: list[float] = field(default_factory=list)
    layers: list[tuple[str, float]] = field(default_factory=list)  # each with the PSNR to float that it alone gives
    exhibits: list[Exhibit] = field(default_factory=list)

    @property
    def failures(self) -> list[str]:
        found = self.broken_graphs + [text for path in self.paths for text in self.path_failures(path)]
        if self.non_finite:
            found.append(f"{len(self.non_finite)} frames gave values that are not finite")
        # One frame on the gate's threshold may fall either way.
        if len(self.gate_changes) > max(1, GATE_CHANGES_ALLOWED * self.frames):
            found.append(f"the gate decided otherwise on {len(self.gate_changes)} of {self.frames} frames")
        if self.score_drifts and np.mean(self.score_drifts) > SCORE_DRIFT_ALLOWED:
            found.append(f"the gate's score moved by {np.mean(self.score_drifts):.1f} dB on average")
        return found

    @property
    def passed(self) -> bool:
        return not self.failures

    def path_failures(self, path: str) -> list[str]:
        return check_losses(path, [row.loss for row in self.rows.get(path, [])], self.limits)

    def summary(self, row: str) -> dict[str, dict[str, Any]]:
        """The mean and the worst frame of each measure."""
        table = {}
        for measure in (*_WORST, "brightness_bias"):
            values = {difference.name: getattr(difference, measure) for difference in self.rows[row]}
            pick = _WORST.get(measure)
            worst = pick(values, key=values.__getitem__) if pick else max(values, key=lambda name: abs(values[name]))
            table[measure] = {"mean": float(np.mean([*values.values()])), "worst": values[worst], "worst_frame": worst}
        return table

    def to_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "failures": self.failures,
            **{name: getattr(self, name) for name in ("source", "precision", "backend", "frames")},
            "limits": asdict(self.limits),
            "loss_is_estimated": not all(row.has_truth for path in self.paths for row in self.rows.get(path, [])),
            "results": {row: self.summary(row) for row in self.rows},
            "non_finite": self.non_finite,
            "gate_changes": self.gate_changes,
            "worst_score_drift": max(self.score_drifts, default=0.0),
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
        expected = run_trial(reference, capture, backend=REAL_GRAPHS_ON_CPU)
        found = run_trial(deployed, capture, backend=backend)
        _note_gate(report, capture.name, found, expected)
        for path in report.paths:
            row = _note(report, path, path, capture, found, expected)
            report.exhibits.append(
                Exhibit(row.loss, f"{capture.name}: {path}", expected.images[path], found.images[path])
            )
        report.exhibits = sorted(report.exhibits, key=lambda exhibit: -exhibit.loss)[:WORST_SHOWN]
        if report.frames < STAGE_FRAMES and isinstance(deployed, Bundle):
            for (path, stage), names in _stages(reference).items():
                alone = replace(reference, graphs=reference.graphs | {name: deployed.graphs[name] for name in names})
                _note(report, f"{stage} alone", path, capture, run_trial(alone, capture, [path], backend), expected)
        report.frames += 1


def _stages(bundle: Bundle) -> dict[tuple[str, str], list[str]]:
    """The names of the graphs with weights on each view's usual path, by path and stage."""
    usual_paths, stages = [view.paths[0] for view in bundle.spec.views.values()], defaultdict(list)
    for graph in bundle.spec.graphs:
        if graph.path in usual_paths:
            stages[graph.path, graph.stage].append(graph.name)
    return stages


def _note(report: Verification, row: str, path: str, capture: Capture, found: Trial, expected: Trial) -> Difference:
    images, truth = (found.images[path], expected.images[path]), truth_of(capture, path)
    difference = Difference(
        capture.name,
        metrics.psnr(*images),
        loss_of(path, *images, truth),
        truth is not None,
        metrics.ssim(*images),
        metrics.color_difference(*images),
        metrics.brightness_bias(*images),
    )
    report.rows.setdefault(row, []).append(difference)
    return difference


def _note_gate(report: Verification, name: str, found: Trial, expected: Trial) -> None:
    pairs = [(found.verdicts[view], expected.verdicts[view]) for view in expected.verdicts]
    if any(math.isnan(deployed.score) for deployed, _ in pairs):
        report.non_finite.append(name)
    elif not any(math.isnan(exact.score) for _, exact in pairs):
        report.score_drifts.append(max(abs(deployed.score - exact.score) for deployed, exact in pairs))
    if any((deployed.refusal is None) != (exact.refusal is None) for deployed, exact in pairs):
        report.gate_changes.append(name)
