import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode

import duolens
from duolens.calibration.evaluation.metrics import psnr
from duolens.training import grow, run
from duolens.training.data import Corpus
from duolens.training.parts import SHARE_A_GPU, Tasks, stages
from duolens.weights import MODELS, find_weights


@pytest.fixture
def train(stereo_folder, tmp_path):
    def arguments(folder, *more):
        common = ["train", "--photos", stereo_folder, "--stereo", stereo_folder, "-o", tmp_path / folder]
        return [str(argument) for argument in (*common, *more)]

    return arguments


def figure(output):
    return float(output.split()[-1])


@pytest.mark.parametrize("options", [["fast"], ["quality"], ["paper"], ["paper", "--published"]])
def test_every_network_of_every_model_trains(cli, train, shot, tmp_path, options):
    assert cli(*train("run", "--steps", 1, "--model", *options)).status == 0
    states = [torch.load(path) for path in (tmp_path / "run").glob("*.resume")]
    assert len(states) == (5 if options[0] == "paper" else 7)
    for state in states:
        moments = [moment for own in state["optimizer"]["state"].values() for moment in own.items()]
        assert any(value.any() for name, value in moments if not name.startswith(("basis", "step")))
    assert duolens.fuse(shot.mono, shot.color, tmp_path / "run/model.safetensors").image.shape == shot.truth.shape


def test_the_colour_views_parts_train_together_and_resume(cli, train, tmp_path, monkeypatch):
    """As on a GPU. Their weights are then those that they reach one by one."""
    options = ("--part", "color", "--part", "balance", "--steps")
    assert cli(*train("apart", *options, 2)).status == 0
    monkeypatch.setattr(run, "stages", lambda parts, on_gpu: stages(parts, on_gpu=True))
    assert stages(["color", "memory", "balance"], on_gpu=True) == [["color", "balance"], ["memory"]]
    assert cli(*train("together", *options, 2)).status == 0
    apart, together = (load_file(tmp_path / name / "model.safetensors") for name in ("apart", "together"))
    assert all(torch.equal(apart[name], together[name]) for name in apart)
    assert cli(*train("together", *options, 3)).status == 0
    states = [torch.load(path) for path in (tmp_path / "together").glob("*.resume")]
    assert [state["optimizer"]["param_groups"][0]["steps"] for state in states] == [3, 3]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        shapes = [tuple(argument.shape) for argument in arguments if isinstance(argument, torch.Tensor)]
        self.operations.append((operation.__name__.partition(".")[0], shapes))
        return operation(*arguments, **options or {})


@pytest.mark.parametrize("part", [*SHARE_A_GPU, "memory"])
def test_a_step_that_a_gpu_replays_leaves_nothing_to_the_host(stereo_folder, part):
    """A CUDA graph repeats the operations that it saw, and can neither read a value nor upload one."""
    corpus = Corpus(stereo_folder, stereo_folder, torch.device("cpu"))
    task = Tasks(find_weights("fast").load().train(), corpus, published=False).of(part)
    task.loss()  # as before a capture, which fills the caches
    recordings = {}
    for step in range(14):
        variant = task.choose_variant(step)
        with torch.device("meta"), Recorder() as recorder:  # a tensor made without a device is then of no use
            task.loss().backward()
        assert not {name for name, _ in recorder.operations} & {"_local_scalar_dense", "lift_fresh", "nonzero"}
        assert recordings.setdefault(variant, recorder.operations) == recorder.operations
        task.network.zero_grad()


def test_a_checkpoint_without_a_colour_view_gets_the_shipped_one(cli, train, tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "checkpoint-v3.safetensors"
    options = ("--from", stored, "--part", "balance", "--steps", 1)
    assert "unknown part 'balance'" in cli(*train("refused", *options)).err
    assert cli(*train("run", *options, "--model", "fast")).status == 0
    trained, shipped = load_file(tmp_path / "run/model.safetensors"), load_file(MODELS / "fast.safetensors")
    untouched = [name for name in shipped if name.startswith(("color_view.fusion.", "color_view.memory."))]
    assert untouched and all(torch.equal(trained[name], shipped[name]) for name in untouched)
    assert torch.equal(trained["demosaic.linear.weight"], load_file(stored)["demosaic.linear.weight"])


def test_training_learns_and_repeats_exactly(cli, train, tmp_path):
    runs = [("a", 60), ("b", 60), ("c", 1)]
    first, _, short = (cli(*train(name, "--part", "demosaic", "--steps", steps)).out for name, steps in runs)
    assert figure(first) > figure(short) + 2
    assert (tmp_path / "a/demosaic.safetensors").read_bytes() == (tmp_path / "b/demosaic.safetensors").read_bytes()


def changed_parts(folder):
    before, after = load_file(MODELS / "fast.safetensors"), load_file(folder / "model.safetensors")
    return {name.partition(".")[0] for name in before if not torch.equal(before[name], after[name])}


def test_fine_tuning_that_does_harm_keeps_the_weights_that_it_began_with(cli, train, tmp_path):
    assert cli(*train("run", "--from", "fast", "--part", "demosaic", "--steps", 8, "--rate-scale", 30)).status == 0
    harmed = torch.load(tmp_path / "run/demosaic.resume")["average"]["linear.weight"]
    assert not torch.equal(harmed, load_file(MODELS / "fast.safetensors")["demosaic.linear.weight"])
    assert not changed_parts(tmp_path / "run")
    assert "another model" in cli(*train("run", "--model", "quality")).err


def test_training_for_int8_rounds_in_the_loop_and_changes_only_its_part(cli, train, tmp_path):
    options = ("--from", "fast", "--part", "fallback", "--steps", 30)
    runs = {name: cli(*train(name, *options, *flag)) for name, flag in (("float", []), ("int8", ["--int8"]))}
    assert [run.status for run in runs.values()] == [0, 0]
    assert changed_parts(tmp_path / "float") == changed_parts(tmp_path / "int8") == {"fallback"}
    # Runs repeat exactly, so only the rounding can part these two.
    exact, rounded = (load_file(tmp_path / name / "fallback.safetensors")["bayer.stem.weight"] for name in runs)
    assert not torch.equal(exact, rounded)
    assert figure(runs["int8"].out) == pytest.approx(figure(runs["float"].out), abs=0.3)


def test_a_killed_run_resumes_within_its_minutes(cli, train, tmp_path):
    command, state = train("run", "--part", "demosaic", "--minutes", 0.1), tmp_path / "run/demosaic.resume"
    with subprocess.Popen([sys.executable, "-m", "duolens", *command], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (state.exists() and torch.load(state)["position"]["step"]):
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    killed_at = torch.load(state)
    assert cli(*command).status == 0
    finished = torch.load(state)
    assert finished["position"]["seconds"] >= 6 > killed_at["position"]["seconds"] > 0
    optimizer_steps = finished["optimizer"]["param_groups"][0]["steps"]
    assert optimizer_steps == finished["position"]["step"] > killed_at["position"]["step"]


def test_two_processes_under_torchrun(cli, train, tmp_path):
    options = ("--part", "demosaic", "--steps", 12)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*launcher, "-m", "duolens", *train("two", *options)], check=True, timeout=300, env=environment)
    cli(*train("one", *options))
    one, two = (load_file(tmp_path / name / "model.safetensors")["demosaic.linear.weight"] for name in ("one", "two"))
    assert 1e-5 < (one - two).abs().max() < 0.05  # the same start, and twice the data


def test_training_leaves_no_thread_of_its_process_group(train):
    """One that outlives the interpreter aborts the process, now and then, after all the work is done."""
    threads = "print(*(name.read_text() for name in pathlib.Path('/proc/self/task').glob('*/comm')))"
    program = f"import pathlib, sys, duolens.cli as cli; assert not cli.run(sys.argv[1:]); {threads}"
    group = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-c", program, *train("run", "--part", "demosaic", "--steps", 1)]
    assert "gloo" not in subprocess.check_output(command, text=True, timeout=300, env=os.environ | group)


def test_a_widened_model_starts_where_the_narrow_one_ended(shot, tmp_path):
    from duolens.networks.checkpoint import save_checkpoint
    from duolens.networks.model import ARCHITECTURES, Model

    torch.manual_seed(0)
    wide = Model(ARCHITECTURES["quality"])
    grow(wide, find_weights("fast").load())
    save_checkpoint(wide, tmp_path / "wide.safetensors")
    result = duolens.fuse(shot.mono, shot.color, tmp_path / "wide.safetensors", view="mono", gate=False)
    assert psnr(result.image, shot.truth) > 28
