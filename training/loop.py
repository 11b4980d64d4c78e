"""The training loop: bounded, seeded, resumable, on one process or several."""

from __future__ import annotations

import copy
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, distributed, nn
from tqdm import tqdm

from duolens.networks.layers import set_precision
from duolens.runtime.errors import DuolensError
from duolens.runtime.files import atomic, write_bytes
from duolens.training.replay import Replayer
from duolens.training.soap import Soap

WARMUP_STEPS = 60
WARMUP_SHARE = 0.1  # of a run too short for those
SAVE_SECONDS = 90
LONGEST_GRADIENT = 2.0
DIVERGED = "training diverged: a gradient is not finite. Run again with a lower --rate-scale."


class Task(ABC):
    """One network, with what it learns from."""

    rate = 2e-3

    def __init__(self, network: nn.Module) -> None:
        self.network = network

    @abstractmethod
    def loss(self) -> Tensor:
        """The loss on a fresh batch, drawn with torch's global generator."""

    @abstractmethod
    def validate(self) -> float:
        """A figure on the validation split; higher is better."""

    def optimizer(self) -> torch.optim.Optimizer:
        return Soap(self.network.parameters(), self.rate)

    def rate_factor(self, progress: float) -> float:
        return min(1.0, (1 - progress) / 0.7)


class StaticTask(Task):
    """A task whose `loss` makes no choice on the host, so that a GPU can replay each of its variants."""

    def choose_variant(self, step: int) -> Hashable:
        """Makes the host's choices for the next `loss`, and returns what tells them from others."""
        return None


@dataclass(frozen=True)
class Schedule:
    minutes: float
    steps: int | None = None  # when set, the rate follows steps and not the clock, so that a run repeats exactly
    seed: int = 0
    rate_scale: float = 1.0
    int8: bool = False


@dataclass
class _Position:
    step: int = 0
    seconds: float = 0.0
    best: float = -math.inf

    def progress(self, schedule: Schedule) -> float:
        by_clock = self.seconds / (60 * schedule.minutes)
        return self.step / schedule.steps if schedule.steps and by_clock < 1 else by_clock


def fit(task: Task, schedule: Schedule, best_path: Path) -> float:
    """Train `task.network`, keep its best weights at `best_path`, and return their validation figure."""
    return fit_together({best_path: task}, schedule)[best_path]


def fit_together(tasks: Mapping[Path, Task], schedule: Schedule) -> dict[Path, float]:
    """`fit` for several tasks, which all run for the whole schedule. On a GPU their steps overlap."""
    trainers = {path: _Trainer(task, schedule, path) for path, task in tasks.items()}
    running = list(trainers.values())
    try:
        while running := [trainer for trainer in running if not trainer.is_finished]:
            for trainer in running:
                trainer.advance()
    finally:
        for trainer in trainers.values():
            trainer.close()
    if distributed.is_initialized():
        distributed.barrier()
    return {path: trainer.position.best for path, trainer in trainers.items()}


class _Trainer:
    def __init__(self, task: Task, schedule: Schedule, best_path: Path) -> None:
        self._task, self._schedule, self._best_path = task, schedule, best_path
        self._network, self._optimizer = task.network, task.optimizer()
        self._device = next(task.network.parameters()).device
        self._rank = distributed.get_rank() if distributed.is_initialized() else 0
        self._base_rate = self._optimizer.param_groups[0]["lr"] * schedule.rate_scale
        self._average = copy.deepcopy(task.network.state_dict())
        self.position = _Position()
        self._state_path = best_path.with_suffix(".resume")
        if self._state_path.exists():
            self._resume()
        weights = {name: value for name, value in task.network.state_dict().items() if value.is_floating_point()}
        self._weights, self._averages = list(weights.values()), [self._average[name] for name in weights]
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
        self._bar = tqdm(desc=best_path.stem, total=1.0, bar_format=layout, disable=self._rank > 0, mininterval=2)
        if self._rank == 0 and self.position.step == 0:
            self._save()  # fine-tuning must beat the weights that it started from
        self._set_training()
        replays = isinstance(task, StaticTask) and self._device.type == "cuda" and not distributed.is_initialized()
        self._replayer = Replayer() if replays else None
        self._saved_at = self.position.seconds
        self._clock: float | None = None

    @property
    def is_finished(self) -> bool:
        return self.position.progress(self._schedule) >= 1

    def advance(self) -> None:
        """One step, unless the GPU has enough of them queued."""
        if self._replayer and self._replayer.is_busy:
            return
        position, schedule = self.position, self._schedule
        started = self._clock or time.monotonic()
        progress = position.progress(schedule)
        with self._own_stream():
            self._step(progress)
            self._clock = time.monotonic()
            position.seconds = _agreed(position.seconds + self._clock - started, self._device)
            self._bar.update(progress - self._bar.n)
            is_due = position.seconds - self._saved_at > min(SAVE_SECONDS, 15 * schedule.minutes)
            if self._rank == 0 and (self.is_finished or is_due):
                self._save()
                self._set_training()
                self._saved_at = position.seconds

    def close(self) -> None:
        self._bar.update(self.is_finished * (1 - self._bar.n))
        self._bar.close()
        set_precision(self._network.eval(), torch.float32)

    def _own_stream(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self._replayer.stream) if self._replayer else nullcontext()

    def _set_training(self) -> None:
        set_precision(self._network.train(), _training_precision(self._device), simulate_int8=self._schedule.int8)

    def _step(self, progress: float) -> None:
        task, optimizer, position = self._task, self._optimizer, self.position
        torch.manual_seed(hash((self._schedule.seed, self._rank, position.step)))
        position.step += 1
        warmth = max(position.step / WARMUP_STEPS, progress / WARMUP_SHARE)
        for group in optimizer.param_groups:
            group["lr"] = self._base_rate * task.rate_factor(progress) * min(1, warmth)
        variant = task.choose_variant(position.step) if isinstance(task, StaticTask) else None
        if self._replayer and isinstance(optimizer, Soap):
            optimizer.prepare()
            self._replayer.run(variant, lambda: self._replayable_step(optimizer))
        else:
            if not self._find_gradients().isfinite():
                raise DuolensError(DIVERGED)
            optimizer.step()
        torch._foreach_lerp_(self._averages, self._weights, max(0.01, 10 / (position.step + 9)))

    def _replayable_step(self, optimizer: Soap) -> None:
        """A graph cannot raise, so a batch whose gradient is not finite is dropped, and validation tells the rest."""
        self._find_gradients()
        for parameter in self._network.parameters():
            if parameter.grad is not None:
                parameter.grad.nan_to_num_(0, 0, 0)
        optimizer.apply()

    def _find_gradients(self) -> Tensor:
        """Returns their length before they were clipped."""
        self._optimizer.zero_grad()
        self._task.loss().backward()
        parameters = list(self._network.parameters())
        if distributed.is_initialized():
            _share_gradients(parameters)
        return nn.utils.clip_grad_norm_(parameters, LONGEST_GRADIENT)

    def _resume(self) -> None:
        state = torch.load(self._state_path, self._device, weights_only=True)
        self._network.load_state_dict(state["network"])
        # Runs of earlier releases kept the optimizer's state in another form, and it is soon rebuilt.
        if state["optimizer"]["param_groups"][0].keys() == self._optimizer.param_groups[0].keys():
            self._optimizer.load_state_dict(state["optimizer"])
        self._average, self.position = state["average"], _Position(**state["position"])

    def _save(self) -> None:
        network, position = self._network, self.position
        current = copy.deepcopy(network.state_dict())
        network.load_state_dict(self._average)
        set_precision(network.eval(), torch.float32, simulate_int8=self._schedule.int8)
        with torch.no_grad(), torch.random.fork_rng([]):
            torch.manual_seed(0)
            figure = self._task.validate()
        if math.isnan(figure):
            raise DuolensError(DIVERGED)
        if figure > position.best:
            position.best = figure
            write_bytes(self._best_path, save({name: value.contiguous() for name, value in self._average.items()}))
        network.load_state_dict(current)
        with atomic(self._state_path) as partial:
            weights = {"network": current, "average": self._average}
            torch.save({**weights, "optimizer": self._optimizer.state_dict(), "position": vars(position)}, partial)
        self._bar.set_postfix_str(f"step {position.step}, validation {figure:.2f}, best {position.best:.2f}")


def _training_precision(device: torch.device) -> torch.dtype:
    native = torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def _share_gradients(parameters: list[nn.Parameter]) -> None:
    for parameter in parameters:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    total = torch.cat([gradient.flatten() for gradient in gradients])
    distributed.all_reduce(total)
    for gradient, part in zip(gradients, total.split([gradient.numel() for gradient in gradients])):
        gradient.copy_(part.view(gradient.shape) / distributed.get_world_size())


def _agreed(seconds: float, device: torch.device) -> float:
    """The first process's clock, so that all of them stop on the same step."""
    if not distributed.is_initialized():
        return seconds
    shared = torch.tensor(seconds, dtype=torch.float64, device=device)
    distributed.broadcast(shared, 0)
    return shared.item()
