import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

import duolens
from duolens import Calibration, Lens, Rig, RigError
from duolens.calibration.evaluation.metrics import chroma_psnr, psnr
from duolens.runtime.io.images import read_rgb
from duolens.sample import sample_capture

FIXTURES = Path(__file__).parents[1] / "fixtures"
TEXT = "width: 1280\nheight: 800\ncolor_format: SRGGB10\nmono_side: right\n"


def test_a_version_1_rig_file_opens_whole_and_saves_the_same(tmp_path):
    rig = Rig.load(FIXTURES / "rig-v1.yaml")
    assert (rig.color.width, rig.color_shift, rig.white_balance, rig.mono_side) == (1920, 6, (1.8, 1, 1.5), "right")
    assert rig.calibration.mono.model == "fisheye"
    rig.save(tmp_path / "again.yaml")
    assert Rig.load(tmp_path / "again.yaml") == rig


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        (
            "# my rig\n---\n" + TEXT.lower().replace("right", "Right").replace("1280", "'1280'") + "color_stride:\n"
        ).encode(),
    ],
)
def test_rig_files_as_people_save_them(tmp_path, content):
    (tmp_path / "rig.yaml").write_bytes(content)
    assert Rig.load(tmp_path / "rig.yaml") == Rig(1280, 800, "SRGGB10", mono_side="right")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "colour_stride: 2560", "'color_stride'"),
        (TEXT + "gain: 2", r"'gain'\. Choose from"),
        (TEXT.replace("SRGGB10", "SRGB10"), "'SRGGB10'"),
        (TEXT.replace("right", "rigth"), "'right'"),
        (TEXT.replace("1280", "1281"), "even"),
        (TEXT.replace("1280", "20"), "width cannot be 20"),
        (TEXT.replace("width: 1280", ""), "width is missing"),
        (TEXT + "color_stride: 1280", "2560 bytes"),
        (TEXT + "color_shift: 7", "no room"),
        (TEXT + "color_black_level: 4000", "color_black_level"),
        (TEXT + "white_balance: [1, .nan, 1]", "white_balance"),
        (TEXT + "width: 640", "duplicate"),
        (TEXT + "format_version: 2", "Upgrade"),
        (TEXT + "mono_format: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("", "key: value"),
    ],
)
def test_mistakes_in_a_rig_file_are_named(tmp_path, text, message):
    (tmp_path / "rig.yaml").write_text(text)
    with pytest.raises(RigError, match=message):
        Rig.load(tmp_path / "rig.yaml")


def photograph(view, lens, rotation, focal):
    """What `lens`, turned by `rotation`, sees of a rectified view. This uses OpenCV's own maps, not the product's."""
    matrix = np.array([[lens.focal[0], 0, lens.center[0]], [0, lens.focal[1], lens.center[1]], [0, 0, 1]])
    ideal = np.array([[focal, 0, view.shape[1] / 2], [0, focal, view.shape[0] / 2], [0, 0, 1]])
    pixels = np.stack(np.meshgrid(*map(np.arange, lens.size)), 2).reshape(-1, 1, 2).astype(float)
    undistort = cv2.fisheye.undistortPoints if lens.model == "fisheye" else cv2.undistortPoints
    places = undistort(pixels, matrix, np.array(lens.distortion), R=rotation.T, P=ideal)
    places = places.reshape(*lens.size[::-1], 2).astype(np.float32)
    return cv2.remap(view, places, None, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE)


@pytest.mark.parametrize(("model", "terms"), [("pinhole", (-0.12, 0.03, 0.001, 0, 0)), ("fisheye", (0.2, 0, 0, 0))])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_distorted_pair_comes_within_1_db_of_the_rectified_one(view, model, terms, mirrored):
    shot, focal, seen_by = sample_capture(bayer=False, setup=1), 600, int(view == "color")
    images = [shot.mono, shot.color, (shot.truth, shot.color_truth)[seen_by]]
    images = [np.ascontiguousarray(image[:, ::-1]) for image in images] if mirrored else images
    lenses = (
        Lens((740, 500), (660, 660), (372, 247), terms, model),
        Lens((880, 600), (760, 760), (436, 303), terms, model),
    )
    turns = [cv2.Rodrigues(np.array(angles))[0] for angles in ([0.005, -0.01, 0.01], [-0.01, 0.015, -0.02])]
    mono, color, truth = (photograph(image, lenses[i], turns[i], focal) for image, i in zip(images, (0, 1, seen_by)))
    calibration = Calibration(*lenses, (turns[1] @ turns[0].T).tolist(), (turns[1] @ [2 * mirrored - 1, 0, 0]).tolist())
    result = duolens.fuse(mono, color, calibration=calibration, view=view)
    rectified = photograph(duolens.fuse(*images[:2], view=view).image, lenses[seen_by], turns[seen_by], focal)
    assert result.fused and psnr(result.image, truth) > psnr(rectified, truth) - 1


def test_a_side_that_contradicts_the_calibration_is_refused():
    with pytest.raises(RigError, match="calibration says"):
        replace(Rig.load(FIXTURES / "rig-v1.yaml"), mono_side="left")


@pytest.fixture
def boards(data, tmp_path):
    for side in ("left", "right"):
        (tmp_path / side).mkdir()
        for path in (data / "rigs" / "chessboard").glob(f"{side}*"):
            shutil.copyfile(path, tmp_path / side / path.name)
    return tmp_path / "left", tmp_path / "right"


def test_chessboards_calibrate_and_keep_the_rest_of_the_file(cli, boards, tmp_path):
    Rig(640, 480, "SGRBG10").save(tmp_path / "rig.yaml")
    done = cli("calibrate", *boards[::-1], "--board", "9x6", "-o", tmp_path / "rig.yaml")
    rig = Rig.load(tmp_path / "rig.yaml")
    assert float(done.out.split("error ")[1].split()[0]) < 0.5
    assert (rig.color_format, rig.mono_side) == ("SGRBG10", "right")


def test_poor_chessboard_sets_are_refused(cli, boards, tmp_path):
    def error():
        done = cli("calibrate", *boards, "--board", "9x6", "-o", tmp_path / "rig.yaml")
        assert done.status == 2 and not (tmp_path / "rig.yaml").exists()
        return done.err

    shots = [sorted(folder.iterdir()) for folder in boards]
    shutil.copyfile(shots[1][5], shots[1][1])
    assert "pair up" in error()
    for paths in shots:
        for path in paths[1:]:
            shutil.copyfile(paths[0], path)
    assert "cover" in error()
    for path in shots[0][3:] + shots[1][3:]:
        path.unlink()
    assert "6 are needed" in error()


@pytest.mark.parametrize(
    ("files", "options", "side", "baseline"),
    [
        ("calibration/opencv/*", ["--mono", "1", "--size", "320x240"], "right", 3.05),
        ("calibration/ros/*", ["--mono", "left"], "left", 0.0549),
        ("calibration/kalibr/*", ["--mono", "cam1"], "right", 0.0591),
        ("calibration/depthai/*", [], "right", 3.68),
        ("calibration/depthai/*", ["--mono", "left"], "left", 3.70),
        ("kitti/*.txt", ["--mono", "01"], "right", 0.597),
    ],
)
def test_other_tools_calibrations(cli, data, tmp_path, files, options, side, baseline):
    assert cli("calibrate", "--from", *(data / "rigs").glob(files), *options, "-o", tmp_path / "rig.yaml").status == 0
    rig = Rig.load(tmp_path / "rig.yaml")
    assert rig.mono_side == side and np.linalg.norm(rig.calibration.baseline) == pytest.approx(baseline, rel=0.02)


def test_an_import_never_guesses_which_camera_is_mono(cli, data, tmp_path):
    done = cli("calibrate", "--from", data / "rigs/calibration/kalibr/camchain.yaml", "-o", tmp_path / "rig.yaml")
    assert done.status == 2 and "cam0, cam1" in done.err


def test_real_rigs_fuse(cli, view, data, tmp_path):
    kitti, rig = data / "rigs" / "kitti", tmp_path / "rig.yaml"
    cli("calibrate", "--from", kitti / "calib_cam_to_cam.txt", "--mono", "01", "-o", rig)
    pairs = [([kitti / "unrectified" / camera / "0031.png" for camera in ("mono", "color")], rig)]
    pairs += [([scene / "mono.png", scene / "color.png"], None) for scene in (data / "rigs" / "tabletop").iterdir()]
    for paths, rig_file in pairs:
        result, color = duolens.fuse(*paths, rig=rig_file, view=view), read_rgb(paths[1])
        assert result.fused, paths[0]
        means = [cv2.resize(image, (1, 1), interpolation=cv2.INTER_AREA) for image in (result.image, color)]
        assert chroma_psnr(*means) > 34, paths[0]
