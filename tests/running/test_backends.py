import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace

import fake_cuda
import numpy as np
import pytest
import torch
from test_any_rig import frames_for

import duolens
from duolens import BackendError, Pipeline, Rig
from duolens.calibration.evaluation.metrics import psnr
from duolens.calibration.verification.examples import CHECK_SIZE
from duolens.calibration.verification.trials import REAL_GRAPHS_ON_CPU
from duolens.convert import convert
from duolens.convert.engines import add_engines
from duolens.convert.export import example_feeds
from duolens.runtime import backends
from duolens.runtime.plan.plan import Plan
from duolens.sample import raw_sample
from duolens.weights import SHIPPED, find_weights

MATRIX = np.eye(3).tolist()
on_hardware = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]


@pytest.fixture(
    params=[
        "onnxruntime",
        "torch",
        "fake tensorrt",
        "fake tensorrt without graphs",
        pytest.param("cuda torch", marks=on_hardware),
        pytest.param("cuda tensorrt", marks=on_hardware),
    ]
)
def backend(request, monkeypatch):
    if request.param == "cuda tensorrt":
        pytest.importorskip("tensorrt")
    if "fake" not in request.param:
        yield request.param.removeprefix("cuda ")
        return
    device = fake_cuda.install(monkeypatch, cuda_graphs="without" not in request.param)
    yield "tensorrt"
    device.assert_clean()


@pytest.mark.parametrize(
    ("model", "view", "fields", "output_format"),
    [
        ("fast", "color", {"color_format": "SGBRG10P", "mono_format": "Y12", "color_matrix": MATRIX}, "NV12"),
        ("fast", "color", {"color_format": "NV12", "color_width": 148, "color_height": 100}, "RGBA32"),
        ("fast", "mono", {}, "RGB24"),
        ("fast", "mono", {"color_format": "SGBRG8", "mono_side": "top", "color_matrix": MATRIX}, "NV12"),
        ("paper", "mono", {"color_format": "BGR24", "color_width": 148, "color_height": 100}, "BGR24"),
    ],
)
def test_contract_pictures(backend, shot, model, view, fields, output_format):
    rig, images = Rig(296, 200, **fields), []
    frames = frames_for(rig, shot.mono, shot.color)
    for name in (REAL_GRAPHS_ON_CPU, backend):  # so that onnxruntime, with its kernels, is not its own reference
        with Pipeline(rig, model, name, view=view, output_format=output_format) as pipeline:
            images.append(pipeline.examine(*frames, pipeline.plan.paths)[1])
    assert min(psnr(images[1][path], images[0][path]) for path in images[0]) > 45


def test_contract_threads_streams_and_close(backend, view, shot):
    monos = [np.roll(shot.mono, step, 1) for step in range(4)]
    with Pipeline(shot.rig, backend=backend, view=view, gate=False) as pipeline:
        expected = [pipeline.process(mono, shot.color).image for mono in monos]
        with ThreadPoolExecutor(3) as pool:
            threaded = list(pool.map(lambda mono: pipeline.process(mono, shot.color), monos))
        for results in (threaded, list(pipeline.stream(monos, [shot.color] * 4, temporal=False))):
            assert min(psnr(result.image, image) for result, image in zip(results, expected, strict=True)) > 55
    pipeline.close()


def test_contract_a_stream_remembers_alike(backend):
    shots, streams = [raw_sample((296, 200), frame=frame) for frame in range(5)], []
    for name in (REAL_GRAPHS_ON_CPU, backend):
        with Pipeline(shots[0].rig, backend=name, exposure="auto", threads=1) as pipeline:
            streams.append(list(pipeline.stream([shot.mono for shot in shots], [shot.color for shot in shots])))
    assert min(psnr(first.image, second.image) for first, second in zip(*streams, strict=True)) > 45


@pytest.mark.parametrize("model", SHIPPED)
def test_no_network_keeps_a_tensor_on_the_cpu(model):
    """Torch's meta device refuses to mix with CPU tensors, as CUDA does."""
    network = find_weights(model).load()
    feeds = example_feeds(network, CHECK_SIZE)
    with torch.no_grad():
        for graph in network.graphs():
            inputs = [torch.from_numpy(array).to("meta") for array in feeds[graph.spec.name][0].values()]
            assert all(output.is_meta for output in graph.to("meta")(*inputs))


def test_a_missing_backend_says_how_to_install_it(shot, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(BackendError, match="system-site-packages"):
        Pipeline(shot.rig, backend="tensorrt")


def test_auto_prefers_tensorrt_and_warns_why_it_could_not(shot, gpu, monkeypatch, caplog):
    monkeypatch.setattr(backends, "has_cuda_driver", lambda: True)
    with Pipeline(shot.rig) as pipeline:
        assert "tensorrt (Orin" in repr(pipeline) and not caplog.records
    gpu.version = "8.6.2"
    with Pipeline(shot.rig) as pipeline:
        assert pipeline.backend.name != "tensorrt"
    (warning,) = caplog.messages
    assert f"running on {pipeline.backend.name}" in warning and "TensorRT 8.6.2 is too old" in warning


def test_commands_print_the_backend_and_why(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(backends, "has_cuda_driver", lambda: False)
    assert cli("demo", "-o", tmp_path).err == "running on onnxruntime (CPU), because there is no CUDA driver\n"


@pytest.mark.parametrize("step", ["begin", "copy", "end", "instantiate"])
def test_work_that_cannot_be_captured_runs_without_a_cuda_graph(view, truth, shot, gpu, step):
    gpu.fail_capture = step
    with Pipeline(shot.rig, backend="tensorrt", view=view) as pipeline:
        assert psnr(pipeline.process(shot.mono, shot.color).image, truth) > 30
    gpu.assert_clean()


def test_a_pipeline_on_gpu_arrays_waits_while_another_captures(shot, gpu):
    with Pipeline(shot.rig, backend="tensorrt") as running, ThreadPoolExecutor(1) as pool:
        mono, results = fake_cuda.GpuArray(gpu, shot.mono), []

        def process_meanwhile():
            gpu.during_capture = lambda: None
            results.append(pool.submit(running.process, mono, shot.color))
            wait(results, timeout=0.2)

        gpu.during_capture = process_meanwhile
        with Pipeline(shot.rig, backend="tensorrt"):
            assert results[0].result().fused


def test_pipelines_share_one_context_and_one_logger(shot, gpu):
    def open_and_run():
        with Pipeline(shot.rig, backend="tensorrt") as pipeline:
            return pipeline.process(shot.mono, shot.color).fused

    with ThreadPoolExecutor(1) as pool:
        assert open_and_run() and pool.submit(open_and_run).result() and open_and_run()
    gpu.assert_clean()


@pytest.mark.parametrize(("view", "launches"), [("color", 2), ("mono", 4)])
def test_frames_allocate_nothing_and_launch_as_cuda_graphs(shot, gpu, view, launches):
    with Pipeline(shot.rig, backend="tensorrt", view=view) as pipeline:
        before = gpu.allocations
        fused = [pipeline.process(mono, shot.color).fused for mono in (shot.mono, shot.mono * 0)]
        assert fused == [True, False] and gpu.allocations == before and gpu.graph_launches >= launches
    gpu.assert_clean()


@pytest.mark.parametrize("maps", [False, True])
def test_a_frame_in_the_colour_view_is_one_upload_one_graph_and_one_download(shot, gpu, maps):
    def counts_of(work):
        gpu.uploads = gpu.graph_launches = gpu.downloads = gpu.host_waits = gpu.device_copies = 0
        work()
        return gpu.uploads, gpu.graph_launches, gpu.downloads, gpu.host_waits, gpu.device_copies

    with Pipeline(shot.rig, backend="tensorrt", gate=False, maps=maps) as pipeline:
        list(pipeline.stream([shot.mono], [shot.color]))  # opens the stream's slots
        assert counts_of(lambda: pipeline.process(shot.mono, shot.color)) == (1, 1, 1, 1, 0)
        assert counts_of(lambda: list(pipeline.stream([shot.mono] * 5, [shot.color] * 5))) == (5, 5, 5, 5, 4)
    gpu.assert_clean()


def test_a_slot_waits_on_the_gpu_for_the_frame_before(gpu):
    plan = Plan()
    frame = plan.port("frame", (4, 4))
    plan.programs["delay"] = [plan.copy(frame, "kept"), plan.copy(plan.carry("kept"), plan.port("before", (4, 4)))]
    first, before = np.full((4, 4), 7, np.uint8), np.zeros((4, 4), np.uint8)
    backend = backends.open_backend("tensorrt", find_weights("fast"))
    with closing(backend), closing(backend.open(plan, 1)) as earlier, closing(backend.open(plan, 1)) as later:
        earlier.start("delay", {frame: first})
        later.follow(earlier)
        later.run("delay", {frame: first + 1}, {"before": before})
    assert np.array_equal(before, first)
    gpu.assert_clean()


@pytest.mark.parametrize(("offset", "copies"), [(0, 0), (8, 3)])
def test_aligned_gpu_arrays_are_used_in_place(view, shot, gpu, offset, copies):
    with Pipeline(shot.rig, backend="tensorrt", view=view) as pipeline:
        before = gpu.device_copies
        pipeline.process(shot.mono, shot.color)
        own_copies, gpu.device_copies = gpu.device_copies - before, 0
        mono, color, out = (fake_cuda.GpuArray(gpu, array, offset) for array in (shot.mono, shot.color, shot.color * 0))
        assert pipeline.process(mono, color, out=out).image is out
        assert gpu.device_copies == own_copies + copies
        for array in (mono, color, out):
            array.free()
        assert (pipeline.process(shot.mono, shot.color).image == out.host).all()
    gpu.assert_clean()


@pytest.mark.parametrize(("mono_format", "color_format"), [("Y10P", "SBGGR12P"), ("Y12", "SGRBG10"), ("YUYV", "NV12")])
def test_the_colour_view_unpacks_gpu_arrays_of_any_format(shot, gpu, mono_format, color_format):
    rig = Rig(296, 200, color_format, mono_format, mono_stride=640)
    frames = frames_for(rig, shot.mono, shot.color)
    with Pipeline(rig, backend="tensorrt", gate=False) as pipeline:
        arrays = [fake_cuda.GpuArray(gpu, frame) for frame in frames]
        assert np.array_equal(pipeline.process(*arrays).image, pipeline.process(*frames).image)
        with pytest.raises(duolens.FrameError, match="mono frame"):
            pipeline.process(*arrays[::-1])


def test_everything_is_freed_after_errors(shot, gpu):
    gpu.fail_allocation = 9
    with pytest.raises(BackendError, match="out of memory"):
        Pipeline(shot.rig, backend="tensorrt")
    gpu.assert_clean()
    gpu.fail_execution = True
    with pytest.raises(BackendError, match="failed to run") as kept_traceback:
        Pipeline(shot.rig, backend="tensorrt")
    gpu.assert_clean()
    assert kept_traceback.tb


def test_the_fake_notices_a_missing_sync_a_wrong_context_and_a_leak(shot, gpu, monkeypatch):
    driver = sys.modules["pycuda.driver"]
    with Pipeline(shot.rig, backend="tensorrt", gate=False) as pipeline:
        monkeypatch.setattr(driver.Stream, "synchronize", lambda self: None)
        assert psnr(pipeline.process(shot.mono, shot.color).image, shot.color_truth) < 20
    driver.mem_alloc(8)
    assert {"free before a sync", "mem_alloc without a current context"} <= set(gpu.faults) and gpu.memory


def test_engines_come_from_the_bundle_and_are_rebuilt_for_another_gpu(shot, gpu, tmp_path, monkeypatch):
    bundle = convert("fast", tmp_path / "orin.duolens", to="tensorrt", rig=shot.rig)
    assert gpu.timings_given == b"timings"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))

    def builds_to_run(model):
        gpu.builds = 0
        with Pipeline(shot.rig, model, "tensorrt") as pipeline:
            assert psnr(pipeline.process(shot.mono, shot.color).image, shot.color_truth) > 30
        return gpu.builds

    count = len(bundle.engines)
    assert builds_to_run(tmp_path / "orin.duolens") == 0
    assert builds_to_run(replace(bundle, engines=dict.fromkeys(bundle.engines, b"damaged"))) == count
    gpu.assert_clean()
    gpu = fake_cuda.install(monkeypatch, multiprocessors=16)  # a larger Orin, of the same name
    assert (builds_to_run(bundle), builds_to_run(bundle)) == (count, 0)
    assert bundle.engines.keys().isdisjoint(add_engines(replace(bundle, engines={}), shot.rig).engines)
    gpu.assert_clean()


def test_cpu_backends_refuse_gpu_arrays(shot, gpu):
    with pytest.raises(BackendError, match="host memory"):
        duolens.fuse(fake_cuda.GpuArray(gpu, shot.mono), shot.color, backend="onnxruntime")
