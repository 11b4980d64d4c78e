"""Finds a model by name or path."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from duolens.runtime.backends import Weights
from duolens.runtime.errors import ModelError, require, unknown
from duolens.runtime.model.bundle import Bundle, is_bundle
from duolens.runtime.model.spec import Spec

if TYPE_CHECKING:
    from duolens.networks.model import Model

SHIPPED = ("fast", "quality", "paper")
MODELS = Path(__file__).parent / "models"


class Checkpoint:
    """A checkpoint, and the FP32 bundle that belongs to it. Torch is imported only if the checkpoint is needed."""

    def __init__(self, path: Path, bundle_path: Path | None = None) -> None:
        self.path, self.bundle_path = path, bundle_path
        self.is_checkpoint = bundle_path is None
        self.name = path.name if self.is_checkpoint else path.stem

    @cached_property
    def spec(self) -> Spec:
        return self._model.spec if self.is_checkpoint else self.bundle().spec

    def bundle(self) -> Bundle:
        return self._bundle

    def modules(self) -> Mapping[str, Any]:
        return {graph.spec.name: graph for graph in self.load().graphs()}

    def load(self) -> Model:
        """A model of the caller's own."""
        require("torch", f"the checkpoint {self.path.name}")
        from duolens.networks.checkpoint import load_checkpoint

        return load_checkpoint(self.path)

    @cached_property
    def _model(self) -> Model:
        return self.load()

    @cached_property
    def _bundle(self) -> Bundle:
        if self.bundle_path:
            return Bundle.load(self.bundle_path)
        model = self._model
        require("onnx", "exporting a checkpoint")
        from duolens.convert.export import export

        return export(model, self.name)


ModelLike: TypeAlias = "str | Path | Weights | Model"


@cache
def _shipped(name: str) -> Checkpoint:
    return Checkpoint(MODELS / f"{name}.safetensors", MODELS / f"{name}.duolens")


def find_weights(model: ModelLike) -> Weights:
    if isinstance(model, str) and model in SHIPPED:
        return _shipped(model)
    if isinstance(model, str | PathLike):
        return _open(Path(model))
    if hasattr(model, "bundle"):
        return cast(Weights, model)
    if not hasattr(model, "graphs"):
        raise ModelError(f"a model is a name, a path, a bundle or a torch Model, not {type(model).__name__}.")
    require("onnx", "a model in memory")
    from duolens.convert.export import TorchModel

    return TorchModel(cast("Model", model))


def files_of(model: ModelLike) -> list[Path]:
    """The files that a model is read from."""
    weights = _shipped(model) if isinstance(model, str) and model in SHIPPED else model
    if isinstance(weights, Checkpoint):
        return [weights.path, *filter(None, [weights.bundle_path])]
    return [Path(weights)] if isinstance(weights, str | PathLike) else []


def _open(path: Path) -> Bundle | Checkpoint:
    if not path.exists() and not path.suffix:
        raise ModelError(unknown("model", str(path), SHIPPED) + " Or give the path of a bundle or checkpoint.")
    if is_bundle(path):
        return Bundle.load(path)
    if path.suffix.lower() in (".onnx", ".engine", ".plan", ".trt"):
        raise ModelError(
            f"{path} is a single graph or engine, but a model is many, with a manifest. "
            "Give the .duolens bundle that `duolens convert` writes, or a checkpoint."
        )
    return Checkpoint(path)
