import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import duolens
from duolens import FrameError, Pipeline, Rig
from duolens.calibration.evaluation.metrics import psnr
from duolens.runtime.io.images import read_image, read_rgb
from duolens.runtime.pixels.formats import FORMATS, parse_format

GAINS = (1.6, 1, 1.3)


def linear(image):
    value = image / 255
    return np.where(value <= 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)


def sample_sites(rgb, order):
    sites = np.tile(np.reshape(["RGB".index(color) for color in order], (2, 2)), np.array(rgb.shape[:2]) // 2)
    return np.take_along_axis(rgb, sites[..., None], 2)[..., 0]


def store(light, layout, shift=0, black=0):
    """Rows of bytes, packed as V4L2 documents."""
    codes = np.rint(black + light * (2**layout.bits - 1 - black)).astype(np.uint16)
    if not layout.packed:
        return (codes << shift | (2**shift - 1)).astype("<u2").view(np.uint8)
    low_bits = layout.bits - 8
    count = 8 // low_bits
    groups = np.pad(codes, ((0, 0), (0, -codes.shape[1] % count))).reshape(len(codes), -1, count)
    low = ((groups % 2**low_bits) << (low_bits * np.arange(count))).sum(2, keepdims=True)
    return np.concatenate([groups >> low_bits, low], 2).astype(np.uint8).reshape(len(codes), -1)


def padded(rows, padding):
    return np.pad(rows, ((0, 0), (0, padding)), constant_values=255).tobytes(), rows.shape[1] + padding


def pictures(view, rig, mono, color):
    """The view's pictures of one pair, by their paths."""
    with Pipeline(rig, view=view, gate=False) as pipeline:
        return pipeline.examine(mono, color, pipeline.spec.views[view].paths)[1]


def deep_frames(layouts, lights, padding, shifted):
    """The rig's fields and both frames. The black level is a sixteenth of the range."""
    fields, frames = {}, []
    for role, layout, light in zip(("mono", "color"), layouts, lights):
        shift, black = (16 - layout.bits) * (shifted and not layout.packed), 2 ** (layout.bits - 4)
        data, stride = padded(store(light, layout, shift, black), padding)
        facts = {"format": layout.fourcc, "stride": stride, "shift": shift, "black_level": black}
        fields |= {f"{role}_{name}": value for name, value in facts.items()}
        frames.append(data)
    return fields, frames


given_deep_formats = given(
    st.sampled_from([layout for layout in FORMATS if layout.kind == "gray" and layout.bits > 8]),
    st.sampled_from([layout for layout in FORMATS if layout.kind == "bayer" and layout.bits > 8]),
    st.integers(50, 148),
    st.integers(40, 100),
    st.integers(0, 70),
    st.booleans(),
)


@settings(max_examples=30)
@given_deep_formats
def test_linear_raw_gives_the_picture_of_its_8_bit_form(shot, gray, bayer, half_width, half_height, padding, shifted):
    width, height = 2 * half_width, 2 * half_height
    mono, color = shot.mono[:height, :width], shot.color[:height, :width]
    expected = pictures("mono", Rig(width, height, f"S{bayer.order}8"), mono, sample_sites(color, bayer.order))
    lights = linear(mono), sample_sites(linear(color) / GAINS, bayer.order)
    fields, frames = deep_frames((gray, bayer), lights, padding, shifted)
    found = pictures("mono", Rig(width, height, white_balance=GAINS, **fields), *frames)
    assert psnr(found["fused"], expected["fused"]) > 42
    assert psnr(found["fallback"], expected["fallback"]) > 48


@given_deep_formats
def test_the_colour_view_reads_every_bit_of_any_layout(shot, gray, bayer, half_width, half_height, padding, shifted):
    """The light is so low that the lowest bits hold much of the picture."""
    width, height = 2 * half_width, 2 * half_height
    lights = linear(shot.mono) / 32, sample_sites(linear(shot.color) / GAINS, bayer.order) / 32
    lights = [light[:height, :width] for light in lights]
    fields, frames = deep_frames((gray, bayer), lights, padding, shifted)
    plain, words = {"mono_format": "Y16", "color_format": f"S{bayer.order}16"}, []
    for role, layout, light in zip(("mono", "color"), (gray, bayer), lights):
        black, white = fields[f"{role}_black_level"], 2**layout.bits - 1
        plain |= {f"{role}_black_level": black, f"{role}_white_level": white}
        words.append(np.rint(black + light * (white - black)).astype(np.uint16))
    images = []
    for facts, pair in ((fields, frames), (plain, words)):
        with Pipeline(Rig(width, height, white_balance=GAINS, **facts), exposure=5, gate=False) as pipeline:
            images.append(pipeline.process(*pair).image)
    assert psnr(*images) > 60 and images[0].std() > 20


@pytest.mark.parametrize("name", ["NV12", "YUYV", "UYVY"])
@pytest.mark.parametrize("matrix", ["bt601", "bt709"])
@pytest.mark.parametrize("full", [False, True])
def test_yuv_gives_the_picture_of_its_rgb_form(view, shot, name, matrix, full):
    rgb = np.repeat(np.repeat(shot.color_truth[::2, ::2], 2, 0), 2, 1).astype(float)
    red, blue = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}[matrix]
    y = rgb @ (red, 1 - red - blue, blue)
    uv = np.dstack([(rgb[..., 2] - y) / (2 - 2 * blue), (rgb[..., 0] - y) / (2 - 2 * red)])[:, ::2].reshape(y.shape)
    y, uv, gray = (y, uv, shot.mono) if full else (16 + y * 219 / 255, uv * 224 / 255, 16 + shot.mono * (219 / 255))

    def stored(y, uv):
        planes = np.vstack([y, uv[::2]]) if name == "NV12" else np.dstack([y, uv][:: 1 if name == "YUYV" else -1])
        return padded(np.rint(planes).clip(0, 255).astype(np.uint8).reshape(len(planes), -1), 24)

    (mono, stride), (color, _) = stored(gray, uv * 0 + 128), stored(y, uv + 128)
    fields = {"yuv_matrix": matrix, "yuv_range": "full" if full else "limited"}
    found = pictures(view, Rig(296, 200, name, name, mono_stride=stride, color_stride=stride, **fields), mono, color)
    expected = pictures(view, shot.rig, shot.mono, rgb.astype(np.uint8))
    assert min(psnr(found[path], expected[path]) for path in found) > 45


def test_bgr_and_padded_8_bit_rows(view, shot):
    (mono, mono_stride), (color, color_stride) = padded(shot.mono, 7), padded(shot.color[..., ::-1].reshape(200, -1), 5)
    found = pictures(view, Rig(296, 200, "bgr3", mono_stride=mono_stride, color_stride=color_stride), mono, color)
    expected = pictures(view, shot.rig, shot.mono, shot.color)
    assert min(psnr(found[path], expected[path]) for path in found) > 60


def test_a_colour_matrix_undoes_crosstalk(view, shot):
    matrix = np.array([[1.6, -0.4, -0.2], [-0.3, 1.5, -0.2], [0, -0.5, 1.5]])
    raw = store(sample_sites(linear(shot.color_truth) @ np.linalg.inv(matrix).T, "RGGB"), parse_format("SRGGB12"))
    rig = Rig(296, 200, "SRGGB12", white_balance=(1, 1, 1), color_matrix=matrix.tolist())
    found = pictures(view, rig, shot.mono, raw)
    ungraded = pictures(view, replace(rig, color_matrix=None), shot.mono, raw)
    for path in found:
        truth = shot.truth if path == "fused" else shot.color_truth
        assert psnr(found[path], truth) > psnr(ungraded[path], truth) + 2


def test_estimated_white_balance_removes_a_cast_and_keeps_highlights_white(shot):
    light = np.dstack([linear(shot.mono)] * 3) * (0.5, 1, 0.7)
    light[:40, :40] = 1
    image = duolens.demosaic(store(sample_sites(light, "RGGB"), parse_format("SRGGB10")).view("<u2"), "SRGGB10")
    assert np.ptp(image[50:].mean((0, 1))) < 2 and image[4:30, 4:30].min() > 250


def test_estimated_white_balance_is_steady_in_a_stream(view, shot):
    lights = [linear(shot.color_truth) * (red, 1, 1) for red in (0.6, 0.6, 0.3)]
    frames = [store(sample_sites(light, "RGGB"), parse_format("SRGGB10")) for light in lights]
    with Pipeline(Rig(296, 200, "SRGGB10"), view=view, gate=False) as pipeline:
        streamed = [result.image[..., 0].mean() for result in pipeline.stream([shot.mono] * 3, frames)]
        single = [pipeline.process(shot.mono, frame).image[..., 0].mean() for frame in frames]
    assert single[2] == pytest.approx(single[0], abs=2) and streamed[2] < streamed[0] - 10


def test_wrong_lengths_and_shifts_are_named(view, shot):
    with Pipeline(Rig(296, 200, "SRGGB10"), view=view) as pipeline:
        for color, message in [
            (bytes(640 * 200), r"color_stride \(to 640"),
            (bytes(100), "cut off"),
            (np.full((200, 296), 40000, np.uint16), "color_shift"),
        ]:
            with pytest.raises(FrameError, match=message):
                pipeline.process(shot.mono, color)


def test_names_in_any_case():
    assert {parse_format(name).name for name in ("srggb10p", "pRAA", "praa", "V4L2_PIX_FMT_SRGGB10P")} == {"SRGGB10P"}
    assert (parse_format("pgAA").name, parse_format("pGAA").name) == ("SGRBG10P", "SGBRG10P")
    with pytest.raises(duolens.RigError, match="letter case"):
        parse_format("PGAA")


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("SRGGB8", "BayerRG8 bayer_rggb8 rggb"),
        ("SGBRG12", "BayerGB12 MEDIA_BUS_FMT_SGBRG12_1X12 gbrg12le"),
        ("SRGGB10P", "SRGGB10_CSI2P"),
        ("GREY", "Mono8 R8 GRAY8"),
        ("Y10P", "R10_CSI2P"),
        ("Y12", "Mono12 R12"),
        ("BGR24", "RGB888 bgr8"),
        ("UYVY", "YUV422_8_UYVY"),
    ],
)
def test_other_stacks_names(name, others):
    assert {parse_format(other).name for other in others.split()} == {name}


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Mono12p", r"Capture Mono12\."),
        ("BayerRG12Packed", r"Capture BayerRG12\."),
        ("BayerBG", "top left quad"),
        ("RGGB_PISP_COMP1", "compressed"),
        ("SRGGB14P", r"'SRGGB14P'\. docs"),
        ("NV21", r"'NV21'\. docs"),
    ],
)
def test_a_format_is_never_taken_for_one_that_sounds_like_it(name, advice):
    with pytest.raises(duolens.RigError, match=advice):
        parse_format(name)


def test_a_mono_sensor_may_announce_a_bayer_format(view, shot):
    mono = store(linear(shot.mono), parse_format("Y10"))
    as_bayer, as_gray = (pictures(view, Rig(296, 200, mono_format=name), mono, shot.color) for name in ("RG10", "Y10"))
    assert all(np.array_equal(as_bayer[path], as_gray[path]) for path in as_gray)
    assert Rig(296, 200, mono_format="SRGGB10").mono.format.fourcc == "RG10"


def write_dng(path, codes, extra, white=4095):
    import tifffile

    tags = [
        (50706, "B", 4, (1, 4, 0, 0)),
        (50708, "s", 0, "test"),
        (50714, "H", 1, 256),
        (50717, "H", 1, white),
        *extra,
    ]
    photometric = 32803 if extra else 34892
    tifffile.imwrite(path, codes, photometric="minisblack", extratags=tags, metadata=None)
    path.write_bytes(path.read_bytes().replace(*(struct.pack("<HHIH", 262, 3, 1, kind) for kind in (1, photometric))))


def test_dng_brings_its_own_levels_pattern_and_balance(view, truth, shot, tmp_path):
    layout = parse_format("SGRBG12")
    to_camera = [3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.2040, 1.0570]
    color_tags = [
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (1, 0, 2, 1)),
        (50721, "2i", 9, [part for term in to_camera for part in (round(term * 10000), 10000)]),
        (50728, "2I", 3, (1, 2, 1, 1, 2, 3)),
    ]
    light = sample_sites(linear(shot.color_truth) / (2, 1, 1.5), "GRBG")
    write_dng(tmp_path / "color.dng", store(light, layout, black=256).view("<u2"), color_tags)
    write_dng(tmp_path / "mono.dng", store(linear(shot.mono), layout, black=256).view("<u2"), [])
    assert psnr(duolens.fuse(tmp_path / "mono.dng", tmp_path / "color.dng", view=view).image, truth) > 28
    assert psnr(duolens.demosaic(tmp_path / "color.dng"), shot.color_truth) > 32
    (tmp_path / "cut.dng").write_bytes((tmp_path / "color.dng").read_bytes()[:5000])
    with pytest.raises(FrameError, match="cut off"):
        duolens.demosaic(tmp_path / "cut.dng")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_exif_rotation_is_applied(shot, tmp_path, suffix):
    exif, path = Image.Exif(), tmp_path / f"turned{suffix}"
    exif[0x0112] = 6
    Image.fromarray(np.rot90(shot.truth)).save(
        path, exif=exif, quality=98, **({"compression": "jpeg"} if suffix == ".tif" else {})
    )
    assert psnr(read_image(path), shot.truth) > 30


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".bmp", ".ppm"])
def test_a_cut_off_file_is_refused(shot, tmp_path, suffix):
    data = cv2.imencode(suffix, shot.truth)[1].tobytes()
    (tmp_path / f"cut{suffix}").write_bytes(data[: len(data) * 3 // 4])
    with pytest.raises(FrameError, match="cut off"):
        read_image(tmp_path / f"cut{suffix}")


def test_every_kind_of_png(data):
    paths = sorted((data / "formats" / "pngsuite").glob("*.png"))
    assert len(paths) > 100
    for path in paths:
        if path.name.startswith("x"):
            with pytest.raises(FrameError):
                read_image(path)
            continue
        with Image.open(path) as file:
            expected = np.dstack([np.asarray(file) / 257] * 3) if file.mode == "I;16" else file.convert("RGBA")
        found = read_rgb(path)
        difference = found - np.asarray(expected, float)[: len(found), : found.shape[1], :3]
        assert np.abs(difference).max(initial=0) <= 1, path.name
