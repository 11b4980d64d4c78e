"""A bundle: one zip file of ONNX graphs, any TensorRT engines, and a manifest with their checksums."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NoReturn

from pydantic import TypeAdapter

from duolens.runtime.errors import BackendError, ModelError
from duolens.runtime.files import read_bytes, write_bytes
from duolens.runtime.model.graph_spec import Shape
from duolens.runtime.model.migration import migrate
from duolens.runtime.model.spec import Spec

FORMAT_VERSION = 4
MAX_BYTES = 2**31
MANIFEST = "manifest.json"
Precision = Literal["fp32", "fp16", "int8"]
# What zipfile, json, pydantic and the migration raise on damaged content.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError, AttributeError, RuntimeError)


@dataclass(frozen=True)
class Manifest:
    precision: Precision
    source: str  # the name of the model or checkpoint that was converted
    weights: str  # a digest of its weights
    spec: Spec
    float_layers: tuple[str, ...] = ()  # the layers that an INT8 bundle leaves in float
    int8_shares: dict[str, float] = field(default_factory=dict)  # of each graph's convolution multiply-adds


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    graphs: dict[str, bytes]
    engines: dict[str, bytes] = field(default_factory=dict)
    is_checkpoint = False

    @property
    def spec(self) -> Spec:
        return self.manifest.spec

    def bundle(self) -> Bundle:
        return self

    def modules(self) -> NoReturn:
        raise BackendError("the torch backend runs checkpoints, not bundles. Use onnxruntime or tensorrt.")

    def sizes(self, graph: str, shapes: tuple[Shape, ...]) -> dict[str, int]:
        """The value of each named size of a graph, for inputs of these shapes."""
        return self.spec.named(graph).sizes(shapes)

    def save(self, path: str | Path) -> None:
        files = {f"graphs/{name}.onnx": data for name, data in self.graphs.items()}
        files |= {f"engines/{key}.engine": data for key, data in self.engines.items()}
        manifest = {
            "format_version": FORMAT_VERSION,
            **TypeAdapter(Manifest).dump_python(self.manifest, mode="json"),
            "checksums": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
        }
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, data in {MANIFEST: json.dumps(manifest, indent=1).encode(), **files}.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        write_bytes(path, content.getvalue())

    @classmethod
    def load(cls, path: str | Path) -> Bundle:
        try:
            with zipfile.ZipFile(io.BytesIO(read_bytes(path, MAX_BYTES, ModelError))) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                    raise ModelError(f"{path} unpacks to more than {MAX_BYTES:,} bytes.")
                fields = json.loads(archive.read(MANIFEST))
                if (version := fields["format_version"]) > FORMAT_VERSION:
                    raise ModelError(f"{path} was written by a newer duolens (bundle format {version}). Upgrade.")
                manifest = TypeAdapter(Manifest).validate_python(migrate(fields))
                folders: dict[str, dict[str, bytes]] = {"graphs": {}, "engines": {}}
                for name, checksum in fields["checksums"].items():
                    data = archive.read(name)
                    if hashlib.sha256(data).hexdigest() != checksum:
                        raise ModelError(f"{path} is corrupt: {name} does not match its checksum.")
                    folders[Path(name).parent.name][Path(name).stem] = data
        except _DAMAGE as error:
            raise ModelError(f"{path} is corrupt, cut off, or not a bundle. Copy or convert it again.") from error
        for graph in manifest.spec.graphs:
            if graph.name not in folders["graphs"]:
                raise ModelError(f"{path} lacks its graph {graph.name!r}. Convert its checkpoint again.")
        return cls(manifest, **folders)


def is_bundle(path: Path) -> bool:
    """A bundle starts with its manifest, so even a cut-off one can be told from a checkpoint."""
    try:
        with path.open("rb") as file:
            return path.suffix == ".duolens" or MANIFEST.encode() in file.read(64)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}.") from error
