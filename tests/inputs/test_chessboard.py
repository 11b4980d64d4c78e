"""Calibration from rendered shots of a board, whose rig is known."""

import cv2
import numpy as np
import pytest

from duolens import Rig

SIZE, FOCAL, BASELINE, SQUARE = (320, 240), 300, 0.8, 40
MATRIX = np.array([[FOCAL, 0, 160], [0, FOCAL, 120], [0, 0, 1.0]])
TILTS = [(0.4, 0), (-0.4, 0.1), (0, 0.4), (0.1, -0.4), (0.3, 0.3), (-0.3, -0.3), (0.3, -0.3), (-0.3, 0.3)]
PLACES = [(-2, -2), (2.5, 2), (-2, 2), (2.5, -2), (0, 0), (0, 2), (0, -2), (2, 0)]


def render(tilt, place, camera_x):
    """The light, in 0..1, from a board of 7x5 inner corners."""
    squares = np.kron(np.indices((6, 8)).sum(0) % 2, np.ones((SQUARE, SQUARE))).astype(np.float32)
    to_board = [[1 / SQUARE, 0, -4], [0, 1 / SQUARE, -3], [0, 0, 1]]
    turn = cv2.Rodrigues(np.array([*tilt, 0.0]))[0]
    homography = MATRIX @ np.column_stack([turn[:, :2], [place[0] - camera_x, place[1], 17]]) @ to_board
    large = cv2.warpPerspective(squares, np.diag([3, 3, 1]) @ homography, np.multiply(SIZE, 3).tolist(), borderValue=1)
    return 0.05 + 0.7 * cv2.GaussianBlur(cv2.resize(large, SIZE, interpolation=cv2.INTER_AREA), (0, 0), 0.7)


def shoot(folder, save, poses):
    for role, camera_x in (("mono", 0), ("color", BASELINE)):
        (folder / role).mkdir(exist_ok=True)
        for index, pose in enumerate(poses):
            save(folder / role / str(index), render(*pose, camera_x))
    return "calibrate", folder / "mono", folder / "color", "--board", "7x5", "-o", folder / "rig.yaml"


def save_png(path, light):
    cv2.imwrite(f"{path}.png", np.rint(255 * light).astype(np.uint8))


def save_raw(path, light):
    """Two frames of shifted RAW10 with padded rows; the colour camera's is an unbalanced mosaic."""
    response = np.tile([[0.4, 1], [1, 0.6]], (120, 160)) if path.parent.name == "color" else 1
    words = np.pad(np.rint(64 + 900 * light * response).astype("<u2") << 6, ((0, 0), (0, 32)))
    path.with_suffix(".raw").write_bytes(2 * words.tobytes())


def assert_is_the_rig(rig):
    assert rig.mono_side == "left" and rig.calibration.baseline == pytest.approx([BASELINE, 0, 0], abs=0.08)
    assert (*rig.calibration.mono.focal, *rig.calibration.color.focal) == pytest.approx([FOCAL] * 4, rel=0.02)


def test_images(cli, tmp_path):
    assert cli(*shoot(tmp_path, save_png, list(zip(TILTS, PLACES)))).status == 0
    assert_is_the_rig(Rig.load(tmp_path / "rig.yaml"))


def test_a_captures_folder(cli, tmp_path):
    shoot(tmp_path, save_png, [*zip(TILTS, PLACES), ((0, 0), (9, 0))])
    Rig(*SIZE, "SRGGB8").save(tmp_path / "rig.yaml")
    cli("record", "--rig", tmp_path / "rig.yaml", tmp_path / "mono", tmp_path / "color", "-o", tmp_path / "board")
    assert "skipped 000008" in cli("calibrate", tmp_path / "board", "--board", "7x5", "-o", tmp_path / "rig.yaml").out
    assert_is_the_rig(Rig.load(tmp_path / "rig.yaml"))


def test_headerless_shots_are_read_as_the_rig_file_says(cli, tmp_path):
    command = shoot(tmp_path, save_raw, list(zip(TILTS, PLACES)))
    assert "Give a rig file" in cli(*command).err
    layout = {"mono_shift": 6, "color_shift": 6, "mono_stride": 704, "color_stride": 704}
    Rig(*SIZE, "SRGGB10", "Y10", **layout).save(tmp_path / "rig.yaml")
    assert cli(*command).status == 0
    rig = Rig.load(tmp_path / "rig.yaml")
    assert_is_the_rig(rig)
    assert rig.color_stride == 704


@pytest.mark.parametrize(
    ("poses", "message"),
    [
        (list(zip(TILTS, PLACES))[:4], "6 are needed"),
        ([(tilt, (0, 0)) for tilt in TILTS], "cover"),
        ([((0.3, 0.2), place) for place in PLACES], "Tilt"),
    ],
)
def test_poor_sets_are_refused(cli, tmp_path, poses, message):
    assert message in cli(*shoot(tmp_path, save_png, poses)).err and not (tmp_path / "rig.yaml").exists()
