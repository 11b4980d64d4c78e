"""The YAML form of a rig."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentedSeq, YAMLError

from duolens.runtime.errors import RigError
from duolens.runtime.files import read_bytes, write_bytes

FORMAT_VERSION = 1
MAX_BYTES = 256 * 1024


def parse_yaml(path: str | Path) -> dict[str, Any]:
    """The mapping in a YAML or JSON file. Tags run no code, and a key given twice is an error."""
    # OpenCV's dialect has a header and a matrix tag of its own.
    text = re.sub(rb"%YAML[: ]1\.\d|!!opencv-matrix", b"", read_bytes(path, MAX_BYTES, RigError))
    try:
        content = YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = " ".join(str(getattr(error, "problem", None) or error).split())
        raise RigError(f"{path}{f', line {mark.line + 1}' if mark else ''} is not valid YAML: {problem}.") from None
    if not isinstance(content, dict):
        raise RigError(f"{path} must hold lines of `key: value`.")
    return {str(key): value for key, value in content.items()}


def read(path: str | Path) -> dict[str, Any]:
    fields = parse_yaml(path)
    version = fields.pop("format_version", 1)  # files typed by hand often leave it out
    if str(version) not in ("1", "1.0"):
        raise RigError(f"{path} has format_version {version!r}; this duolens reads {FORMAT_VERSION}. Upgrade duolens.")
    return {key: value for key, value in fields.items() if value is not None}


def write(path: str | Path, fields: dict[str, Any]) -> None:
    yaml, text = YAML(), io.BytesIO()
    yaml.width = 120
    yaml.dump(_with_inline_lists({"format_version": FORMAT_VERSION, **fields}), text)
    write_bytes(path, text.getvalue())


def _with_inline_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_inline_lists(item) for key, item in value.items()}
    if isinstance(value, list):
        value = CommentedSeq(value)
        value.fa.set_flow_style()
    return value
