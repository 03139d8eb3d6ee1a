"""Finds the native hooks that fit this interpreter's torch, without importing that.

Beside another torch they would crash, not fail, so nothing is loaded that was not built for it.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import platform
import runpy
import sys
import sysconfig
from types import ModuleType

PRIVATE_FOLDER = os.path.normpath(os.path.join(os.path.dirname(__file__), "..", ".."))
OLDEST_TORCH = (2, 10)


@functools.cache
def torch_identity() -> str | None:
    """None if this interpreter has no torch."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    folder = os.path.realpath(os.path.dirname(spec.origin))
    facts = runpy.run_path(os.path.join(folder, "version.py"))
    # Two builds of one commit, as for different GPUs, may have one version.
    size = 0
    with contextlib.suppress(OSError):
        size = os.path.getsize(os.path.join(folder, "lib", "libtorch_cpu.so"))
    parts = (facts["__version__"], folder, facts.get("git_version"), facts.get("cuda"), size)
    return "\n".join(map(str, (*parts, sysconfig.get_config_var("SOABI"), platform.machine())))


def is_supported(version: str) -> bool:
    return tuple(int(part) for part in version.split(".")[:2]) >= OLDEST_TORCH


def cache_folder(identity: str) -> str:
    """Where `ddpd build-hooks` puts them. Each release of ddpd, and each C library, has its own."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("DDPD_BUILDS_DIR") or os.path.join(cache, "ddpd", "hooks")
    facts = identity + _read(PRIVATE_FOLDER, "sources.id") + platform.libc_ver()[1]
    key = hashlib.sha256(os.fsencode(facts)).hexdigest()
    return os.path.join(root, f"torch-{identity.split()[0]}-{key[:16]}")


def find() -> str | None:
    """The folder that has `server` and the module."""
    identity = torch_identity()
    if identity is None:
        return None
    if _read(PRIVATE_FOLDER, "torch.id") == identity:
        return PRIVATE_FOLDER
    built = os.path.join(cache_folder(identity), "ddpd")
    return built if _read(built, "torch.id") == identity else None


def advice() -> str:
    identity = torch_identity()
    if identity is None:
        return f"{sys.executable} has no torch"
    version = identity.split()[0]
    if not is_supported(version):
        return f"ddpd's native hooks need torch 2.10 or later, and this is {version}"
    return (
        f"ddpd has no native hooks for torch {version}. To build them, run this once: "
        f"ddpd build-hooks --python {sys.executable}"
    )


def load(folder: str) -> ModuleType:
    """Import torch and ddpd._meter first: the module then shares their libraries."""
    name = f"_native.{sysconfig.get_config_var('SOABI')}.so"
    spec = importlib.util.spec_from_file_location("ddpd._native", os.path.join(folder, name))
    if spec is None or spec.loader is None:
        raise ImportError(f"cannot load {name}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _read(folder: str, name: str) -> str:
    with contextlib.suppress(OSError), open(os.path.join(folder, name), "rb") as file:
        return os.fsdecode(file.read()).strip()
    return ""


if __name__ == "__main__":  # for the build
    sys.stdout.buffer.write(os.fsencode(torch_identity() or sys.exit("it has no torch")))
