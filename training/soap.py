"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each layer's gradient covariances."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
VARIANCE_MEMORY = 0.99
EARLY_REFRESHES = (2, 5, 10, 20)
REFRESH_STEPS = 40
REFRESH_SHARE = 0.08  # of the steps so far: the bases turn ever more slowly, and a refresh stalls a GPU
LONGEST_UPDATE = 2.0


class Soap(torch.optim.Optimizer):
    """Image features are strongly correlated, so whitening a layer's update saves most of Adam's steps.

    A step is `prepare`, on the host, and then `apply`, which a CUDA graph can capture.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float = 0.01) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "steps": 0, "refreshed": 0})
        (group,) = self.param_groups
        self._rate, self._decay, self._debias = (group["params"][0].new_zeros(()) for _ in range(3))
        for parameter in group["params"]:
            rows = _as_rows(parameter)
            state = self.state[parameter] = {"mean": torch.zeros_like(rows), "variance": torch.zeros_like(rows)}
            for axis, length in enumerate(rows.shape if rows.ndim == 2 else ()):
                state[f"covariance{axis}"] = rows.new_zeros(length, length)
                state[f"basis{axis}"] = torch.eye(length, device=rows.device)

    def step(self, closure: Any = None) -> Any:
        self.prepare()
        self.apply()

    @torch.no_grad()
    def prepare(self) -> None:
        (group,) = self.param_groups
        steps = group["steps"] = group["steps"] + 1
        self._rate.fill_(group["lr"])
        self._decay.fill_(1 - group["lr"] * group["weight_decay"])
        self._debias.fill_((1 - VARIANCE_MEMORY**steps) ** 0.5 / (1 - MOMENTUM**steps))
        if steps in EARLY_REFRESHES or steps - group["refreshed"] >= max(REFRESH_STEPS, REFRESH_SHARE * steps):
            group["refreshed"] = steps
            for state in self.state.values():
                if "basis0" in state:
                    _refresh(state)

    @torch.no_grad()
    def apply(self) -> None:
        parameters = [parameter for parameter in self.param_groups[0]["params"] if parameter.grad is not None]
        states = [self.state[parameter] for parameter in parameters]
        gradients = [_into_bases(_as_rows(parameter.grad), state) for parameter, state in zip(parameters, states)]
        means, variances = ([state[name] for state in states] for name in ("mean", "variance"))
        torch._foreach_lerp_(means, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(variances, torch._foreach_mul(gradients, gradients), 1 - VARIANCE_MEMORY)
        updates = torch._foreach_div(means, torch._foreach_add(torch._foreach_sqrt(variances), 1e-10))
        torch._foreach_mul_(updates, self._debias)
        torch._foreach_clamp_min_(updates, -LONGEST_UPDATE)
        torch._foreach_clamp_max_(updates, LONGEST_UPDATE)
        torch._foreach_mul_(updates, self._rate)
        changes = [
            _out_of_bases(update, state).view_as(like) for like, update, state in zip(parameters, updates, states)
        ]
        torch._foreach_mul_([parameter for parameter in parameters if parameter.ndim > 1], self._decay)
        torch._foreach_sub_(parameters, changes)


def _as_rows(tensor: Tensor) -> Tensor:
    return tensor.detach().flatten(1).contiguous() if tensor.ndim > 1 else tensor.detach()


def _into_bases(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    """Also adds the gradient to the covariances."""
    if gradient.ndim < 2:
        return gradient
    state["covariance0"].addmm_(gradient, gradient.T, beta=VARIANCE_MEMORY)
    state["covariance1"].addmm_(gradient.T, gradient, beta=VARIANCE_MEMORY)
    return state["basis0"].T @ gradient @ state["basis1"]


def _out_of_bases(update: Tensor, state: dict[str, Tensor]) -> Tensor:
    return update if update.ndim < 2 else state["basis0"] @ update @ state["basis1"].T


def _refresh(state: dict[str, Tensor]) -> None:
    """One power iteration follows the slowly turning eigenvectors. The moments turn with them, all in place."""
    for axis in range(2):
        covariance, basis = state[f"covariance{axis}"], state[f"basis{axis}"]
        turned = (covariance / covariance.trace().clamp_min(1e-30)) @ basis + 1e-7 * basis
        order = (basis * turned).sum(0).argsort(descending=True)
        fresh = torch.linalg.qr(turned[:, order]).Q
        turn = fresh.T @ basis
        for name, mixing in (("mean", turn), ("variance", turn.square())):
            state[name].copy_(mixing @ state[name] if axis == 0 else state[name] @ mixing.T)
        basis.copy_(fresh)
