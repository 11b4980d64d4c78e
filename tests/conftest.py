import os
import sys
from pathlib import Path
from types import SimpleNamespace

import fake_cuda
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from duolens.cli import run
from duolens.runtime.io.images import write_image
from duolens.sample import sample_capture

settings.register_profile(
    "quick", max_examples=15, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# Each test has an engine cache of its own, but all share the compiled kernels, also with the programs that they start.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "kernels"))


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def shot():
    return sample_capture((296, 200), bayer=False)


@pytest.fixture(scope="session")
def raw_shot():
    return sample_capture((296, 200))


@pytest.fixture(params=["color", "mono"])
def view(request):
    return request.param


@pytest.fixture
def truth(view, shot):
    """What `shot` and `raw_shot` should give in this view."""
    return shot.color_truth if view == "color" else shot.truth


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real datasets are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def stereo_folder(tmp_path_factory):
    """Four stereo scenes cut from the sample."""
    folder, whole = tmp_path_factory.mktemp("stereo"), sample_capture((592, 400))
    for index, (top, left) in enumerate([(0, 0), (200, 0), (0, 272), (200, 272)]):
        for name, view in (("left", whole.truth), ("right", whole.color_truth)):
            write_image(folder / f"scene{index}" / f"{name}.png", np.ascontiguousarray(view[top:, left:][:200, :320]))
    return folder


@pytest.fixture
def gpu(monkeypatch):
    return fake_cuda.install(monkeypatch)


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        status = run([str(argument) for argument in arguments])
        if torch := sys.modules.get("torch"):
            torch.set_flush_denormal(False)  # `train` turns it on for its process, which later tests share
        out, err = capsys.readouterr()
        if status == 2:
            assert err.splitlines()[-1].startswith("error: ") and "Traceback" not in err
        return SimpleNamespace(status=status, out=out, err=err)

    return call
