"""Checkpoints: safetensors with the architecture in the metadata, or a plain state dict. Neither can run code."""

from __future__ import annotations

import hashlib
import io
import json
import pickle
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from duolens.networks.legacy.models import STORED_ARCHITECTURES, build_model, read_architecture
from duolens.networks.model import ARCHITECTURES, Architecture, Model
from duolens.runtime.errors import ModelError, require
from duolens.runtime.files import read_bytes, write_bytes

FORMAT_VERSION = 6
FIRST_CHECKSUMMED_VERSION = 4
MAX_BYTES = 2**30
_WRAPPER_PREFIXES = ("module.", "_orig_mod.")
# What a header raises when it is not JSON, or not the JSON that was written.
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RuntimeError)


def save_checkpoint(model: Model, path: str | Path) -> None:
    weights = {name: value.detach().cpu().contiguous() for name, value in model.state_dict().items()}
    header = {"format_version": FORMAT_VERSION, "architecture": asdict(model.architecture)}
    header["checksum"] = _checksum(header, weights)
    write_bytes(path, require("safetensors.torch", "a checkpoint").save(weights, {"duolens": json.dumps(header)}))


def load_checkpoint(path: str | Path) -> Model:
    data = read_bytes(path, MAX_BYTES, ModelError)
    is_safetensors = data[8:9] == b"{"  # its JSON follows an eight-byte length
    weights, architecture = _read_safetensors(path, data) if is_safetensors else (_read_pickle(path, data), None)
    weights = {_unwrapped(name): value for name, value in weights.items()}
    options = [architecture] if architecture else [*ARCHITECTURES.values(), *STORED_ARCHITECTURES]
    try:
        with torch.random.fork_rng([]):
            candidates = [build_model(option) for option in options]
    except (ArithmeticError, RuntimeError) as error:
        raise ModelError(f"{path} is damaged: no model can be built from its {architecture}.") from error
    model = min(candidates, key=lambda candidate: len(_misfits(candidate, weights)))
    if misfits := _misfits(model, weights):
        raise ModelError(f"{path} fits no duolens model. Against the nearest, {misfits[0]} ({len(misfits)} in all).")
    for name, value in weights.items():
        if not value.isfinite().all():
            raise ModelError(f"{path} holds NaN or infinite values in {name}.")
    model.load_state_dict(weights)
    return model.eval()


def _checksum(header: dict[str, Any], weights: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, value in sorted(weights.items()):
        digest.update(f"{name} {value.dtype} {tuple(value.shape)}".encode())
        digest.update(value.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _read_safetensors(path: str | Path, data: bytes) -> tuple[dict[str, Tensor], Architecture | None]:
    safetensors = require("safetensors", "a checkpoint")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("duolens", "{}"))
        weights = require("safetensors.torch", "a checkpoint").load(data)
        if not header:
            return weights, None
        version, checksum = header["format_version"], header.pop("checksum", None)
        if version > FORMAT_VERSION:
            raise ModelError(f"{path} was written by a newer duolens (format {version}). Upgrade.")
        if (checksum or version >= FIRST_CHECKSUMMED_VERSION) and checksum != _checksum(header, weights):
            raise ModelError(f"{path} is damaged: its content does not match its checksum. Copy it again.")
        return weights, read_architecture(header["architecture"], version)
    except (safetensors.SafetensorError, *_DAMAGE) as error:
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
