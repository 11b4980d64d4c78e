"""A real rig from its calibration file to a video. CI also runs this file on emulated Arm, without torch."""

import av
import cv2
import numpy as np

from duolens.calibration.evaluation.metrics import chroma_psnr
from duolens.runtime.io.images import read_rgb


def mean_color(image):
    return cv2.resize(image, (1, 1), interpolation=cv2.INTER_AREA)


def test_kittis_frames_stream_into_a_video(cli, view, data, tmp_path):
    kitti, rig, video = data / "rigs" / "kitti", tmp_path / "rig.yaml", tmp_path / "kitti.mp4"
    mono, color = kitti / "unrectified" / "mono", kitti / "unrectified" / "color"
    assert cli("calibrate", "--from", kitti / "calib_cam_to_cam.txt", "--mono", "01", "-o", rig).status == 0
    done = cli("stream", mono, color, "--rig", rig, "--view", view, "-o", video)
    assert done.status == 0 and "one camera alone" not in done.err
    assert "running on" in done.err.splitlines()[0]
    with av.open(video) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    for frame, path in zip(frames, sorted(color.iterdir()), strict=True):
        assert frame.shape == (512, 1392, 3) and np.std(frame) > 20
        assert chroma_psnr(mean_color(frame), mean_color(read_rgb(path))) > 34
