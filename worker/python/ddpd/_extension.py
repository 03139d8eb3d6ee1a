"""Loads the native module, once."""

from __future__ import annotations

import functools
from types import ModuleType

from ddpd import _meter, _native_loader, _recorder  # noqa: F401 (the module links to the meter)
from ddpd._environment import job_variables


@functools.cache
def native() -> ModuleType | None:
    """Returns None if there is no build for this torch."""
    folder = _native_loader.find(job_variables())
    if folder is None:
        return None
    try:
        return _native_loader.load(folder)
    except ImportError as error:
        _recorder.warn_once(
            f"the hooks in {folder} do not load; delete them to build anew: {error}"
        )
        return None
