"""The errors that a user can cause."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

LIKELY_SLIP = 0.7  # the share of letters that two names must have in common
FEW_CHOICES = 8


class DuolensError(Exception):
    """The base of every error that a user can cause."""


class FrameError(DuolensError):
    """A frame or image file that cannot be used."""


class RigError(DuolensError):
    """An impossible rig, rig file or calibration."""


class ModelError(DuolensError):
    """A bundle, checkpoint, graph or engine that cannot be used."""


class BackendError(DuolensError):
    """A backend that is missing, or that failed."""


class SourceError(DuolensError):
    """A camera or other frame source that stalled or failed."""


def unknown(kind: str, found: object, choices: Iterable[str], *, listed: bool = True) -> str:
    """The message for a name that is none of `choices`. It suggests one only if the name looks like a slip for it."""
    by_lower = {choice.lower(): choice for choice in choices}
    message = f"unknown {kind} {found!r}."
    if nearest := difflib.get_close_matches(str(found).lower(), by_lower, 1, LIKELY_SLIP):
        message += f" Did you mean {by_lower[nearest[0]]!r}?"
    if listed and by_lower and (len(by_lower) <= FEW_CHOICES or not nearest):
        message += f" Choose from {', '.join(by_lower.values())}."
    return message


def require(module: str, purpose: str, fix: str = "Install duolens with its [convert] extra.") -> ModuleType:
    """Import an optional dependency, or say how to get it."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise BackendError(f"{purpose} needs {module}, which did not load ({error}). {fix}") from error
