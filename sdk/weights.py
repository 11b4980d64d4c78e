"""Finds a model by name or path."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
        self.path, self._bundle_path = path, bundle_path
        self.is_checkpoint = bundle_path is None
        self.name = path.name if self.is_checkpoint else path.stem

    @property
    def spec(self) -> Spec:
        return self._model.spec if self.is_checkpoint else self.bundle().spec

    def bundle(self) -> Bundle:
        return self._bundle

    def modules(self) -> Mapping[str, Any]:
        from duolens.networks.graphs import graphs

        return graphs(self.load())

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
        if self._bundle_path:
            return Bundle.load(self._bundle_path)
        model = self._model
        require("onnx", "exporting a checkpoint")
        from duolens.convert.export import export

        return export(model, self.name)


ModelLike = str | Path | Bundle | Checkpoint


@cache
def _shipped(name: str) -> Checkpoint:
    return Checkpoint(MODELS / f"{name}.safetensors", MODELS / f"{name}.duolens")


def find_weights(model: ModelLike) -> Checkpoint | Bundle:
    if isinstance(model, Bundle | Checkpoint):
        return model
    if isinstance(model, str) and model in SHIPPED:
        return _shipped(model)
    path = Path(model)
    if not path.exists() and not path.suffix:
        raise ModelError(unknown("model", str(model), SHIPPED) + " Or give the path of a bundle or checkpoint.")
    return Bundle.load(path) if is_bundle(path) else Checkpoint(path)
