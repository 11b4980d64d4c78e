"""One rig, written as each tool writes it, must come back the same."""

import gzip
import json
import pickle

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duolens import Lens, Rig, RigError

SIZE = (640, 400)
K1, K2 = (np.array([[focal, 0, 322], [0, focal + 1, 197], [0, 0, 1.0]]) for focal in (500, 510))
D1, D2 = np.array([-0.1, 0.02, 0.001, 0.002, 0]), np.array([-0.12, 0.03, 0, 0.001, 0])
R, T = cv2.Rodrigues(np.array([0.01, -0.02, 0.005]))[0], np.array([-6, 0.1, 0.2])
POSE = np.vstack([np.column_stack([R, T]), [0, 0, 0, 1]])
R1, R2, P1, P2 = cv2.stereoRectify(K1, D1, K2, D2, SIZE, R, T[:, None])[:4]


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, default=np.ndarray.tolist))
    return path


def write_opencv(path, content):
    if path.suffix == ".npz":
        np.savez(path, **content, rvecs=np.array([None, "each shot's"], object), map_x=np.zeros(SIZE))
    elif path.name == "plain.json":
        write_json(path, content)
    else:
        storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
        for key, value in content.items():
            storage.write(key, value)
        storage.release()
    return path


@pytest.fixture
def imported(cli, tmp_path):
    def call(*arguments):
        done = cli("calibrate", "-o", tmp_path / "rig.yaml", "--from", *arguments)
        assert done.status == 0, done.err
        rig = Rig.load(tmp_path / "rig.yaml")
        (tmp_path / "rig.yaml").unlink()
        return rig

    return call


@pytest.fixture
def refused(cli, tmp_path):
    def call(*arguments):
        done = cli("calibrate", "-o", tmp_path / "rig.yaml", "--from", *arguments)
        assert done.status == 2 and not (tmp_path / "rig.yaml").exists()
        return done.err

    return call


def assert_is_the_rig(rig):
    found = rig.calibration
    assert (rig.width, rig.height, rig.mono_side) == (*SIZE, "left")
    assert (found.mono.focal, found.color.focal, found.color.center) == ((500, 501), (510, 511), (322, 197))
    assert (found.mono.distortion[:4], found.color.distortion[:4]) == (tuple(D1[:4]), tuple(D2[:4]))
    assert np.allclose(found.rotation, R) and np.allclose(found.translation, T)


@pytest.mark.parametrize("file", ["a.yml", "a.xml", "a.json", "a.yml.gz", "a.npz", "plain.json"])
@pytest.mark.parametrize(
    "keys",
    [
        "M1 D1 M2 D2 R T",
        "cameraMatrix1 distCoeffs1 cameraMatrix2 distCoeffs2 R T",
        "mtxL distL mtxR distR rot trans",
        "Kl Dl Kr Dr R t",
        "left_camera_matrix left_distortion right_camera_matrix right_distortion rotation_matrix translation_vector",
    ],
)
def test_opencv_in_every_container_and_spelling(imported, tmp_path, file, keys):
    content = dict(zip(keys.split(), (K1, D1, K2, D2, R, T)), R1=R1, R2=R2, E=np.ones((3, 3)), rms=0.3)
    assert_is_the_rig(imported(write_opencv(tmp_path / file, content), "--mono", "1", "--size", "640x400"))


def test_opencv_in_sections_in_several_files_and_after_rectifying(imported, tmp_path):
    sections = {"left": {"K": K1, "dist": D1}, "right": {"K": K2, "dist": D2}, "image_shape": SIZE[::-1]}
    nested = write_json(tmp_path / "nested.json", sections | {"stereo": {"rvec": cv2.Rodrigues(R)[0], "T": T}})
    assert_is_the_rig(imported(nested, "--mono", "Left"))
    parts = {"left": {"K": K1, "D": D1}, "right": {"K": K2, "D": D2}, "left_to_right": {"R": R, "T": T}}
    files = [write_opencv(tmp_path / f"{name}.xml", content) for name, content in parts.items()]
    assert_is_the_rig(imported(*files, "--color", "right", "--size", "640x400"))
    rectified = {"K1": K1, "D1": D1, "R1": R1, "P1": P1, "K2": K2, "D2": D2, "R2": R2, "P2": P2}
    file = write_opencv(tmp_path / "rectified.yml", rectified | {"image_width": 640, "image_height": 400})
    assert_is_the_rig(imported(file, "--mono", "1"))
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert_is_the_rig(imported(file, "--mono", "1"))


def test_opencv_is_asked_for_what_its_files_leave_open(imported, refused, tmp_path):
    content = {"K1": K1, "D1": D1[:4], "K2": K2, "D2": D2[:4], "R": R, "T": T}
    four = write_opencv(tmp_path / "four.yml", content), "--mono", "1"
    assert "--lens fisheye" in refused(*four, "--size", "640x400")
    assert "near 644x394" in refused(*four, "--lens", "pinhole")
    assert "not the size" in refused(*four, "--lens", "pinhole", "--size", "1280x800")
    for model in ("pinhole", "fisheye"):
        assert imported(*four, "--size", "640x400", "--lens", model).calibration.color.model == model
    named = write_opencv(tmp_path / "named.yml", content | {"distortion_model": "fisheye", "size": SIZE})
    assert imported(named, "--mono", "1").calibration.mono.model == "fisheye"
    assert "Remove one" in refused(write_opencv(tmp_path / "two.yml", content | {"M1": K2}), "--mono", "1")
    turned = write_opencv(tmp_path / "turned.yml", content | {"K1": K1.T.copy(), "size": SIZE})
    assert "transposed" in refused(turned, "--mono", "1", "--lens", "pinhole")


def test_files_that_cannot_be_read_are_named(refused, tmp_path):
    whole = write_opencv(tmp_path / "whole.xml", {"K1": K1}).read_bytes()
    for name, content, message in [
        ("cut.xml", whole[:-30], "cut off"),
        ("cut.yml.gz", gzip.compress(whole)[:-20], "damaged"),
        ("cut.npz", b"PK\x03\x04", "damaged"),
        ("stereo.pkl", pickle.dumps({"K1": K1}), "pickle"),
        ("other.yaml", b"name: value", "not a stereo calibration"),
        ("one.xml", whole, "two cameras"),
    ]:
        (tmp_path / name).write_bytes(content)
        assert message in refused(tmp_path / name, "--mono", "1")


def write_ros(path, matrix, terms, rectification, projection):
    names = ("camera_matrix", "distortion_coefficients", "rectification_matrix", "projection_matrix")
    content = {name: {"data": value.ravel()} for name, value in zip(names, (matrix, terms, rectification, projection))}
    return write_json(path, content | {"image_width": 640, "image_height": 400, "distortion_model": "plumb_bob"})


def test_ros_takes_only_cameras_that_were_calibrated_together(imported, refused, tmp_path):
    left, right = write_ros(tmp_path / "a.yaml", K1, D1, R1, P1), write_ros(tmp_path / "b.yaml", K2, D2, R2, P2)
    alone = write_ros(tmp_path / "rgb.yaml", K2, D2, np.eye(3), np.column_stack([K2, [0, 0, 0]]))
    assert_is_the_rig(imported(right, left, "--mono", "left"))
    assert "rgb.yaml was not calibrated together" in refused(left, right, alone, "--mono", "left")
    assert "rgb.yaml was not calibrated together" in refused(alone, right, "--mono", "left")
    assert "one by one" in refused(left, alone, "--mono", "left")
    printed = tmp_path / "printed.txt"
    lines = {"height": 400, "width": 640, "d": D2, "k": K2, "r": R2, "p": P2}
    text = "".join(f"{key}: {np.squeeze(np.ravel(value)).tolist()}\n" for key, value in lines.items())
    printed.write_text(text + "---\n")
    assert_is_the_rig(imported(left, printed, "--mono", "left"))


def kalibr_camera(matrix, terms, **more):
    intrinsics = [matrix[0, 0], matrix[1, 1], *matrix[:2, 2]]
    lens = {"intrinsics": intrinsics, "distortion_coeffs": terms[:4], "resolution": SIZE}
    return {"camera_model": "pinhole", "distortion_model": "radtan", **lens, **more}


FROM_IMU = np.array([[0, 1, 0, 3], [-1, 0, 0, 1], [0, 0, 1, 2], [0, 0, 0, 1.0]])
TO_IMU = [np.linalg.inv(pose) for pose in (FROM_IMU, POSE @ FROM_IMU)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"T_cn_cnm1": POSE}),
        ({"T_cam_imu": FROM_IMU}, {"T_cam_imu": POSE @ FROM_IMU}),
        ({"T_imu_cam": TO_IMU[0]}, {"T_imu_cam": TO_IMU[1]}),
        ({"T_imu_cam": TO_IMU[0]}, {"T_cam_imu": (POSE @ FROM_IMU).ravel()}),
    ],
)
def test_kalibr_chains_by_any_link(imported, refused, tmp_path, first, second):
    chain = {"cam0": kalibr_camera(K1, D1, **first), "cam1": kalibr_camera(K2, D2, **second)}
    chain |= {"cam2": kalibr_camera(K1, D1, camera_model="omni"), "cam3": kalibr_camera(K1, D1)}
    file = write_json(tmp_path / "chain.yaml", chain)
    file.write_text("%YAML:1.0 # for OpenCV\n" + file.read_text())
    assert_is_the_rig(imported(file, "--mono", "cam0", "--color", "cam1"))
    assert "--color with one of: cam1, cam2, cam3" in refused(file, "--mono", "cam0")
    assert "omni" in refused(file, "--mono", "cam0", "--color", "cam2")
    assert "together" in refused(file, "--mono", "cam0", "--color", "cam3")


def test_eurocs_sensor_files(imported, tmp_path):
    files = [
        write_json(tmp_path / f"cam{index}" / "sensor.yaml", kalibr_camera(*lens, T_BS={"data": TO_IMU[index].ravel()}))
        for index, lens in enumerate([(K1, D1), (K2, D2)])
    ]
    assert_is_the_rig(imported(*files[::-1], "--mono", "cam0"))


def oak_camera(matrix, terms, size=SIZE, to=-1, pose=POSE):
    link = {"rotationMatrix": pose[:3, :3] if to >= 0 else [], "translation": dict(zip("xyz", pose[:3, 3]))}
    lens = {"width": size[0], "height": size[1], "intrinsicMatrix": matrix, "distortionCoeff": np.pad(terms, (0, 9))}
    return lens | {"extrinsics": link | {"toCameraSocket": to}}


def write_oak(folder, cameras):
    return write_json(folder / "calib.json", {"version": 5, "cameraData": list(cameras.items())})


def test_depthai_boards(imported, refused, tmp_path):
    pair = {1: oak_camera(K1, D1, to=2), 2: oak_camera(K2, D2)}
    assert_is_the_rig(imported(write_oak(tmp_path, pair), "--mono", "CAM_B"))
    assert "--mono with one of: left, right" in refused(write_oak(tmp_path, pair))
    uncalibrated = write_oak(tmp_path, pair | {0: oak_camera(K1 * 0, D1)})
    assert "'rgb' was never calibrated" in refused(uncalibrated)
    assert_is_the_rig(imported(uncalibrated, "--mono", "left", "--color", "right"))
    detour = np.linalg.inv(FROM_IMU)
    chain = {1: oak_camera(K1, D1, to=2, pose=FROM_IMU), 2: oak_camera(K1, D1, to=0, pose=POSE @ detour)}
    assert_is_the_rig(imported(write_oak(tmp_path, chain | {0: oak_camera(K2, D2)}), "--mono", "left"))


@pytest.mark.parametrize("color_size", ["", "color_width: 1280\ncolor_height: 720\n"])
def test_a_rig_file_keeps_its_comments_and_may_have_two_shapes(cli, tmp_path, color_size):
    oak = write_oak(tmp_path, {2: oak_camera(K1, D1, to=0), 0: oak_camera(K2, D2, (640, 360))})
    typed = f"# the bench rig\nwidth: 640  # binned\nheight: 400\n{color_size}\n# Tegra's\ncolor_format: RG10\n"
    rig = tmp_path / "rig.yaml"
    rig.write_text(typed)
    assert cli("calibrate", "--from", oak, "-o", rig).status == 0
    assert rig.read_text().startswith(typed) and Rig.load(rig).color.height == (720 if color_size else 360)
    again = rig.read_text().replace("  color:\n", "  color:  # IMX378\n") + "# the end\n"
    rig.write_text(again)
    assert cli("calibrate", "--from", oak, "--rig", rig, "-o", tmp_path / "new.yaml").status == 0
    assert (tmp_path / "new.yaml").read_text() == again


def test_kittis_projections(imported, refused, tmp_path):
    lines = [f"P{index}: 700 0 600 {shift} 0 700 180 0 0 0 1 0" for index, shift in enumerate((0, -378, 42, -336))]
    file = tmp_path / "calib.txt"
    file.write_text("\r\n".join([*lines, "R_rect 1 0 0 0 1 0 0 0 1"]))
    assert "--size" in refused(file)
    assert imported(file, "--size", "1240x376").calibration.baseline == pytest.approx([-0.06, 0, 0])
    assert imported(file, "--size", "1240x376", "--mono", "1").calibration.baseline == pytest.approx([-0.6, 0, 0])


@pytest.mark.parametrize(
    ("calibrated", "frames", "scale", "corner"),
    [
        ((1280, 800), (640, 400), 0.5, (0, 0)),
        ((1280, 800), (1280, 720), 1, (0, 40)),
        ((1280, 800), (640, 360), 0.5, (0, 40)),
        ((1280, 720), (1280, 800), 1, (0, -40)),
        ((1920, 1080), (720, 720), 2 / 3, (420, 0)),
    ],
)
@given(st.floats(-0.4, 0.4), st.floats(-0.3, 0.3))
def test_a_sensor_mode_sees_a_ray_where_the_whole_sensor_does(calibrated, frames, scale, corner, x, y):
    lens, ray = Lens(calibrated, (900, 900), (650, 390), tuple(D1)), np.array([[x, y, 1]])
    assert lens.resized(*frames).project(ray) == pytest.approx((lens.project(ray) - corner + 0.5) * scale - 0.5)


def test_another_crop_must_be_stated():
    with pytest.raises(RigError, match="crop: "):
        Lens((4056, 3040), (3000, 3000), (2028, 1520)).resized(3840, 2160)
    lens = Lens((4056, 3040), (3000, 3000), (2028, 1520), crop=(108, 440, 3840, 2160)).resized(3840, 2160)
    assert (lens.focal, lens.center) == ((3000, 3000), (1920, 1080))
