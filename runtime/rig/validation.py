"""Turns pydantic's findings into one plain `RigError`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, ValidationError, model_validator

from duolens.runtime.errors import RigError, unknown

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)
Vector = tuple[float, float, float]
Matrix = tuple[Vector, Vector, Vector]


class Checked:
    """A base for pydantic dataclasses."""

    @model_validator(mode="wrap")
    @classmethod
    def _explain(cls: Any, values: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(values)
        except ValidationError as error:
            raise RigError(_describe(error, cls)) from None


def _describe(error: ValidationError, owner: Any) -> str:
    names = [field.name for field in dataclasses.fields(owner)]
    problem = min(error.errors(), key=lambda problem: "unexpected" not in problem["type"])
    place = problem["loc"][0] if problem["loc"] else owner.__name__.lower()
    name = names[place] if isinstance(place, int) and place < len(names) else place
    if "unexpected" in problem["type"]:
        return unknown("key", name, names)
    if problem["type"] == "missing":
        return f"{name} is missing." if len(problem["loc"]) == 1 else f"{name} has too few values."
    found = repr(problem["input"])[:60] if isinstance(problem["input"], str | int | float | None) else "that"
    choices = re.findall(r"'(.*?)'", problem.get("ctx", {}).get("expected", ""))
    if choices:
        return unknown(str(name), problem["input"] if found != "that" else "", choices)
    return f"{name} cannot be {found}: {problem['msg'].replace('Input', 'it', 1)}."
