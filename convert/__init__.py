"""From a checkpoint to ONNX and TensorRT: `convert(model, output, ...)`."""

from collections.abc import Callable

from duolens.runtime.model.bundle import Bundle

convert: Callable[..., Bundle]  # `duolens.deploy.convert`, which `duolens` puts here
