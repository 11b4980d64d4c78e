"""The YAML form of a rig."""

from __future__ import annotations

import io
import json
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentedMap, CommentedSeq, YAMLError

from duolens.runtime.errors import RigError
from duolens.runtime.files import read_bytes, write_bytes

FORMAT_VERSION = 1
MAX_BYTES = 256 * 1024
LINE_WIDTH = 120


def decode(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def parse_yaml(text: str, path: str | Path) -> dict[str, Any]:
    """The mapping in the YAML or JSON `text` of a file. Tags run no code, and a key given twice is an error."""
    return {str(key): value for key, value in _load(text, path, "safe").items()}


def read(path: str | Path) -> dict[str, Any]:
    fields = parse_yaml(_text(path), path)
    version = fields.pop("format_version", 1)  # files typed by hand often leave it out
    if str(version) not in ("1", "1.0"):
        raise RigError(f"{path} has format_version {version!r}; this duolens reads {FORMAT_VERSION}. Upgrade duolens.")
    return {key: value for key, value in fields.items() if value is not None}


def write(path: str | Path, fields: dict[str, Any], base: str | Path | None = None) -> None:
    """With `base`, that rig file's other fields, their order and its comments are kept."""
    content = _load(_text(base), base, "rt") if base else CommentedMap(format_version=FORMAT_VERSION)
    for key, value in fields.items():
        content[key] = _replaced(content.get(key), value)
    yaml, text = YAML(), io.BytesIO()
    yaml.width = LINE_WIDTH
    yaml.dump(content, text)
    write_bytes(path, text.getvalue())


def _text(path: str | Path) -> str:
    return decode(read_bytes(path, MAX_BYTES, RigError))


def _load(text: str, path: str | Path, loader: str) -> Any:
    text = re.sub(r"%YAML[: ]+1\.\d", "", text)  # files that OpenCV is to read start with a directive of its own
    try:
        content = YAML(typ=loader, pure=True).load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = " ".join(str(getattr(error, "problem", None) or error).split())
        raise RigError(f"{path}{f', line {mark.line + 1}' if mark else ''} is not valid YAML: {problem}.") from None
    if not isinstance(content, dict):
        raise RigError(f"{path} must hold lines of `key: value`.")
    return content


def _replaced(old: Any, new: Any) -> Any:
    """`new`, in the containers of `old` where it fits them, because they carry the comments."""
    if isinstance(new, dict):
        mapping = old if isinstance(old, CommentedMap) else CommentedMap()
        for key in mapping.keys() - new.keys():
            del mapping[key]
        for key, value in new.items():
            mapping[key] = _replaced(mapping.get(key), value)
        return mapping
    if isinstance(new, list):
        if isinstance(old, CommentedSeq) and len(old) == len(new):
            for index, value in enumerate(new):
                old[index] = _replaced(old[index], value)
            return old
        new = CommentedSeq(new)
        new.fa.set_flow_style()
    return new
