"""Calibrates a rig from shots of a chessboard."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from duolens.runtime.errors import RigError
from duolens.runtime.io.images import RAW_SUFFIXES
from duolens.runtime.io.loading import load_frame
from duolens.runtime.io.raw_files import RawFile
from duolens.runtime.pixels.formats import parse_format
from duolens.runtime.pixels.gray import gray_picture, without_mosaic
from duolens.runtime.rig.lenses import Calibration, Lens
from duolens.runtime.rig.rig import Rig, Role

LEAST_SHOTS = 6
MAX_ERROR = 1.0  # pixels RMS, per 1000 of image width above the first
LEAST_TILT = 10.0  # degrees between the most different poses
LEAST_COVERAGE = 0.25
LEAST_BASELINE = 0.01  # squares
SEARCH_WIDTH = 1280
CORNER_WINDOW = 0.3  # of a square, so that it never reaches the next corner


@dataclass(frozen=True)
class BoardFit:
    calibration: Calibration
    error: float  # RMS reprojection error in pixels
    used: int
    skipped: list[Path]


def calibrate_from_shots(
    mono: list[Path], color: list[Path], board: tuple[int, int], fields: Mapping[str, Any]
) -> BoardFit:
    """`board` counts inner corners. Shots pair in order. The rig's `fields` say how to read headerless ones."""
    views: tuple[list[np.ndarray], ...] = ([], [])
    sizes: list[tuple[int, int]] = []
    skipped = []
    for paths in tqdm(list(zip(mono, color, strict=True)), "finding corners", leave=False, disable=None):
        images = [_read_shot(paths[0], "mono", fields), _read_shot(paths[1], "color", fields)]
        sizes = sizes or [(image.shape[1], image.shape[0]) for image in images]
        for path, image, size in zip(paths, images, sizes):
            if image.shape[::-1] != size:
                raise RigError(f"{path} differs in size from the first shot, which is {size[0]}x{size[1]}.")
        first, second = (_corners(image, board) for image in images)
        if first is None or second is None:
            skipped.append(paths[0])
            continue
        views[0].append(first)
        views[1].append(_same_way_round(second, first, board))
    if len(views[0]) < LEAST_SHOTS:
        raise RigError(
            f"both cameras show a {board[0]}x{board[1]} board in {len(views[0])} of {len(mono)} shots, "
            f"and {LEAST_SHOTS} are needed. --board counts the inner corners, not the squares."
        )
    calibration, error = _fit(views, sizes, board)
    return BoardFit(calibration, error, len(views[0]), skipped)


def _fit(
    views: tuple[list[np.ndarray], ...], sizes: list[tuple[int, int]], board: tuple[int, int]
) -> tuple[Calibration, float]:
    """The calibration, in units of one square, from the corners that each camera saw; and its error."""
    grid = np.zeros((board[0] * board[1], 3), np.float32)
    grid[:, :2] = np.indices(board).T.reshape(-1, 2)
    grids = [grid] * len(views[0])
    intrinsics = [term for side in zip(views, sizes) for term in _single_camera(grids, *side)]
    error, mono_matrix, mono_terms, color_matrix, color_terms, rotation, translation, *_ = cv2.stereoCalibrate(
        grids, *views, *intrinsics, sizes[0], flags=cv2.CALIB_USE_INTRINSIC_GUESS
    )  # type: ignore[call-overload]
    limit = MAX_ERROR * max(1, *(width / 1000 for width, _ in sizes))
    if not error <= limit:  # NaN fails too
        raise RigError(
            f"the calibration is off by {error:.2f} px; the limit is {limit:.2g}. "
            "Keep the board flat and still, and check that the shots pair up."
        )
    if np.linalg.norm(translation) < LEAST_BASELINE:
        raise RigError("both folders show the same viewpoint. Is one a copy of the other?")
    lenses = Lens.from_matrix(sizes[0], mono_matrix, mono_terms), Lens.from_matrix(sizes[1], color_matrix, color_terms)
    return Calibration(*lenses, rotation.tolist(), translation.ravel().tolist()), error


def _read_shot(path: Path, role: Role, fields: Mapping[str, Any]) -> np.ndarray:
    """A shot as 8-bit gray of full contrast."""
    if path.suffix.lower() in RAW_SUFFIXES:
        camera = Rig.camera_of(fields, role)
        # The board stands still, so any frame of a file will do; by the last, exposure has settled.
        gray = gray_picture(deque(RawFile(path, camera), maxlen=1)[0], camera)
    else:
        shot = load_frame(path, role)
        gray = shot.data.astype(np.float32)
        if gray.ndim == 3:
            gray = cv2.cvtColor(gray, cv2.COLOR_RGB2GRAY)
        elif role == "color" and parse_format({**fields, **shot.facts}.get("color_format", "GREY")).kind == "bayer":
            gray = without_mosaic(gray)
    black, white = np.percentile(gray[::4, ::4], (0.1, 99.9))  # not the extremes, which are dead and hot pixels
    return cv2.convertScaleAbs(np.maximum(gray - np.float32(black), 0), alpha=255 / max(white - black, 1e-6))


def _corners(image: np.ndarray, board: tuple[int, int]) -> np.ndarray | None:
    scale = min(1, SEARCH_WIDTH / image.shape[1])
    found, corners = cv2.findChessboardCorners(cv2.resize(image, None, fx=scale, fy=scale), board)
    if not found:
        return None
    corners = ((corners.reshape(-1, 1, 2) + 0.5) / scale - 0.5).astype(np.float32)
    lattice = corners.reshape(board[1], board[0], 2)
    square = min(np.linalg.norm(np.diff(lattice, axis=axis), axis=2).min() for axis in (0, 1))
    window = max(2, int(square * CORNER_WINDOW))
    return cv2.cornerSubPix(image, corners, (window, window), (-1, -1), (cv2.TERM_CRITERIA_EPS, 0, 1e-3))


def _same_way_round(corners: np.ndarray, like: np.ndarray, board: tuple[int, int]) -> np.ndarray:
    """A symmetric board may be found from a different corner in each camera."""
    lattice = corners.reshape(board[1], board[0], 2)
    turns = [np.rot90(lattice, turn).reshape(like.shape) for turn in range(0, 4, 1 if board[0] == board[1] else 2)]
    return np.ascontiguousarray(max(turns, key=lambda turned: float((turned * (like - like.mean(0))).sum())))


def _single_camera(grids: list[np.ndarray], views: list[np.ndarray], size: tuple[int, int]) -> list[np.ndarray]:
    coverage = cv2.contourArea(cv2.convexHull(np.concatenate(views))) / (size[0] * size[1])
    if coverage < LEAST_COVERAGE:
        raise RigError(f"the boards cover {coverage:.0%} of the frame. Add shots near its edges and corners.")
    _, matrix, terms, turns, _ = cv2.calibrateCamera(grids, views, size, None, None)
    normals = np.array([cv2.Rodrigues(turn)[0][:, 2] for turn in turns])
    if np.degrees(np.arccos(np.abs(normals @ normals.T).min().clip(0, 1))) < LEAST_TILT:
        raise RigError("the board faces the same way in every shot. Tilt it by 20° or more in several directions.")
    return [matrix, terms]
