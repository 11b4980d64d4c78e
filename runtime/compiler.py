"""Compiles kernels with numba, and keeps them in the user's cache.

Numba's own `cache=True` writes beside the source, where pip's uninstall leaves the files behind. It also raises when
it has nowhere to write, when the disk is full, and when a power cut has damaged a file.
"""

from __future__ import annotations

import hashlib
import inspect
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache

from duolens.runtime.cache import cache_folder

log = logging.getLogger(__name__)


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Numba's dispatcher for `function`. It frees the GIL, so that bands run in parallel."""
    dispatcher: Any = numba.njit(nogil=True, fastmath=True, error_model="numpy")(function)
    if _kernel_folder() and Path(inspect.getfile(function)).is_file():
        dispatcher._cache = _Cache(function)
    return dispatcher


def _kernel_folder() -> Path | None:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen)
    cache = cache_folder()
    return cache / "kernels" if cache else None


class _Locator:
    """Tells numba where one function's files are. Each source file of each install has a folder of its own."""

    def __init__(self, function: Any, source: str) -> None:
        self._py_file, self._line = source, function.__code__.co_firstlineno
        self._folder = Path(_kernel_folder() or "") / hashlib.sha256(os.fsencode(source)).hexdigest()[:16]

    @classmethod
    def from_function(cls, function: Any, source: str) -> _Locator:
        return cls(function, source)

    def get_cache_path(self) -> str:
        return str(self._folder)

    def ensure_cache_path(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> tuple[int, int]:
        status = Path(self._py_file).stat()
        return status.st_mtime_ns, status.st_size

    def get_disambiguator(self) -> str:
        return str(self._line)


class _Storage(CompileResultCacheImpl):
    _locator_classes = [_Locator]  # noqa: RUF012


class _Cache(FunctionCache):
    """Unpickling a damaged file can raise anything, so every error counts as a miss."""

    _impl_class = _Storage
    _damaged = False

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception as error:
            log.debug("cannot read a kernel from %s: %r", self.cache_path, error)
            self._damaged = True
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            if self._damaged:
                self.flush()
                self._damaged = False
            super().save_overload(signature, compiled)
        except Exception as error:
            log.debug("cannot keep a kernel in %s: %r", self.cache_path, error)
