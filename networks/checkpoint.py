"""Checkpoints: safetensors with the architecture in the metadata, or a plain state dict. Neither can run code."""

from __future__ import annotations

import io
import json
import pickle
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor

from duolens.networks.model import ARCHITECTURES, EARLIER_ARCHITECTURES, Architecture, Model
from duolens.runtime.errors import ModelError, require
from duolens.runtime.files import read_bytes, write_bytes

FORMAT_VERSION = 3
MAX_BYTES = 2**30
_WRAPPER_PREFIXES = ("module.", "_orig_mod.")


def save_checkpoint(model: Model, path: str | Path) -> None:
    header = json.dumps({"format_version": FORMAT_VERSION, "architecture": asdict(model.architecture)})
    weights = {name: value.detach().cpu().contiguous() for name, value in model.state_dict().items()}
    write_bytes(path, require("safetensors.torch", "a checkpoint").save(weights, {"duolens": header}))


def load_checkpoint(path: str | Path) -> Model:
    data = read_bytes(path, MAX_BYTES, ModelError)
    is_safetensors = data[8:9] == b"{"
    weights, architecture = _read_safetensors(path, data) if is_safetensors else (_read_pickle(path, data), None)
    weights = {_unwrapped(name): value for name, value in weights.items()}
    options = [architecture] if architecture else [*ARCHITECTURES.values(), *EARLIER_ARCHITECTURES]
    with torch.random.fork_rng([]):
        candidates = [Model(option) for option in options]
    model = min(candidates, key=lambda candidate: len(_misfits(candidate, weights)))
    if misfits := _misfits(model, weights):
        raise ModelError(f"{path} fits no duolens model. Against the nearest, {misfits[0]} ({len(misfits)} in all).")
    for name, value in weights.items():
        if not value.isfinite().all():
            raise ModelError(f"{path} holds NaN or infinite values in {name}.")
    model.load_state_dict(weights)
    return model.eval()


def _read_safetensors(path: str | Path, data: bytes) -> tuple[dict[str, Tensor], Architecture | None]:
    safetensors = require("safetensors", "a checkpoint")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("duolens", "{}"))
            if header.get("format_version", 1) > FORMAT_VERSION:
                raise ModelError(f"{path} was written by a newer duolens (format {header['format_version']}). Upgrade.")
            architecture = TypeAdapter(Architecture).validate_python(header["architecture"]) if header else None
        return require("safetensors.torch", "a checkpoint").load(data), architecture
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{path} is a damaged or cut-off checkpoint.") from error


def _read_pickle(path: str | Path, data: bytes) -> dict[str, Tensor]:
    try:
        content: Any = torch.load(io.BytesIO(data), "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        advice = "Objects other than tensors could run code, so save model.state_dict() alone."
        raise ModelError(f"{path} is not a checkpoint of plain tensors. {advice}") from error
    except Exception as error:  # a damaged archive raises whatever its reader trips on
        raise ModelError(f"{path} is damaged, cut off, or neither a bundle nor a checkpoint.") from error
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            content = content[key]
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise ModelError(f"{path} holds no state dict, neither at the top nor under 'state_dict'.")
    return {str(name): value for name, value in content.items()}


def _unwrapped(name: str) -> str:
    while name.startswith(_WRAPPER_PREFIXES):
        name = name.partition(".")[2]
    return name


def _misfits(model: Model, weights: dict[str, Tensor]) -> list[str]:
    expected = {name: tuple(value.shape) for name, value in model.state_dict().items()}
    found = {name: tuple(value.shape) for name, value in weights.items()}
    return [
        f"{name} is {found.get(name, 'missing')} where {expected.get(name, 'nothing')} is expected"
        for name in sorted(expected.keys() | found.keys())
        if expected.get(name) != found.get(name)
    ]
