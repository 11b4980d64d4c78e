"""duolens as a user gets it: from a wheel, on a machine that may be read-only or short of cores."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from duolens import Rig
from duolens.runtime.io.images import write_image
from duolens.runtime.model.bundle import Bundle

ROOT = Path(__file__).parents[2]
FOLDERS = {"sdk": "duolens"} | {
    name: f"duolens/{name}" for name in ("calibration", "convert", "networks", "runtime", "training")
}
RUN_A_KERNEL = "from duolens.runtime.workers import to_byte; print(to_byte(300.0))"


def python(code, *arguments, cwd=None, **variables):
    """A variable that is None is removed."""
    environment = {name: str(value) for name, value in (os.environ | variables).items() if value is not None}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def not_source(folder, names):
    return [name for name in names if name == "__pycache__" or name.startswith(".") or Path(folder, name).is_symlink()]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The folder that a wheel unpacks to, and the files that it should hold."""
    source, installed = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    expected = set()
    for folder, package in FOLDERS.items():
        shutil.copytree(ROOT / folder, source / folder, ignore=not_source)
        expected |= {f"{package}/{name}" for name in files_in(source / folder)}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    built = python("from setuptools import build_meta; build_meta.build_wheel('dist')", cwd=source)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as archive:
        archive.extractall(installed)
    return installed, expected


def test_a_wheel_holds_every_file_of_every_package(wheel):
    installed, expected = wheel
    assert {name for name in files_in(installed) if ".dist-info" not in name} == expected


def test_the_demo_needs_no_cache_and_writes_nothing_beside_the_package(wheel, tmp_path):
    installed, before = wheel[0], files_in(wheel[0])
    done = python(
        "import duolens.cli; print(duolens.__file__); duolens.cli.main()",
        "demo",
        cwd=tmp_path,
        PYTHONPATH=installed,
        PYTHONDONTWRITEBYTECODE=1,
        HOME=os.devnull,  # not even root can write there
        XDG_CACHE_HOME=None,
        NUMBA_CACHE_DIR=None,
    )
    assert done.returncode == 0, done.stderr
    assert str(installed) in done.stdout and files_in(installed) == before
    assert [path.name for path in tmp_path.iterdir()] == ["duolens-demo"]


def test_kernels_are_cached_for_the_user_and_a_damaged_cache_mends_itself(tmp_path):
    def run():
        done = python(RUN_A_KERNEL, XDG_CACHE_HOME=tmp_path, NUMBA_CACHE_DIR=None, NUMBA_DEBUG_CACHE=1)
        assert done.stdout.endswith("255\n"), done.stderr
        return "data loaded" in done.stdout

    assert not run()
    cached = list(tmp_path.glob("duolens/kernels/*/*"))
    for path in cached:
        path.write_bytes(b"")  # as after a power cut
    assert cached and (run(), run()) == (False, True)


def test_tensorrt_needs_no_cache(shot, gpu, monkeypatch, cli, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    done = cli("demo", "--backend", "tensorrt", "-o", tmp_path)
    assert done.status == 0 and done.err.count("warning: engines cannot be cached") == 1


def test_a_tensorrt_stream_imports_only_what_it_uses(shot, gpu, cli, tmp_path):
    rig = tmp_path / "rig.yaml"
    Rig(296, 200).save(rig)
    for role, image in (("mono", shot.mono), ("color", shot.color)):
        write_image(tmp_path / role / "0.png", image)
    command = ["stream", tmp_path / "mono", tmp_path / "color", "--rig", rig, "--backend", "tensorrt", "-o"]
    assert cli(*command, tmp_path / "first").status == 0  # builds the engines
    script = """
import sys, pytest, fake_cuda
fake_cuda.install(pytest.MonkeyPatch())
del sys.modules["onnx"], sys.modules["onnxruntime"]  # the fake's own
from duolens.cli import run
assert run(sys.argv[1:]) == 0
print(*sys.modules)
"""
    done = python(script, *command, tmp_path / "second", cwd=ROOT / "tests")
    assert done.returncode == 0, done.stderr
    unused = {"av", "jinja2", "numba", "onnx", "onnxruntime", "psutil", "rawpy", "skimage", "tabulate", "torch"}
    assert unused.intersection(done.stdout.split()) == set()


@pytest.fixture
def low_power(tmp_path):
    """Runs a command with half of the cores offline, and with or without an ONNX Runtime that aborts then."""
    (tmp_path / "online").write_text("0-3\n")
    (tmp_path / "present").write_text("0-7\n")
    (tmp_path / "fragile").mkdir()
    (tmp_path / "fragile" / "onnxruntime.py").write_text("import os; os.abort()")
    script = f"""
import pathlib, resource, sys, pytest, fake_cuda
fake_cuda.install(pytest.MonkeyPatch())
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if sys.argv.pop(1) == "True":
    del sys.modules["onnxruntime"]  # the fake's own
    sys.path.insert(0, {str(tmp_path / "fragile")!r})
from duolens.runtime.backends import ort
ort.CPUS = pathlib.Path({str(tmp_path)!r})
from duolens.cli import main
main()
"""
    return lambda *command, aborts=True: python(script, aborts, *command, cwd=ROOT / "tests")


def test_offline_cores_are_explained_before_onnx_runtime_aborts(low_power, tmp_path):
    refused = low_power("demo", "--backend", "cpu", "-o", tmp_path)
    assert refused.returncode == 2 and "only 0-3 of 0-7 are online" in refused.stderr
    assert low_power("demo", "--backend", "cpu", "-o", tmp_path, aborts=False).returncode == 0


def test_the_doctor_tests_tensorrt_with_cores_offline(low_power):
    done = low_power("doctor")
    assert done.returncode == 0, done.stderr
    assert "tensorrt: ok" in done.stdout and "onnxruntime: missing. this ONNX Runtime aborts" in done.stdout


def test_engines_build_with_cores_offline(low_power, tmp_path):
    Rig(128, 96).save(tmp_path / "rig.yaml")
    done = low_power("convert", "fast", "--to", "tensorrt", "--rig", tmp_path / "rig.yaml", "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert Bundle.load(tmp_path / "out").engines
