"""Runs at the start of every Python under a worker, because ddpd puts its folder on PYTHONPATH.

It arranges for ddpd to patch DDP if the script imports that, and then runs the sitecustomize that
it shadows. If Python skips this file, torch.py in the same folder runs it.

Except in a standby, it imports nothing that Python has not loaded already. So it spells out its two
variables, and tests/e2e/test_layers.py checks them against protocol/variables.hpp.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_DDP_MODULE = "torch.nn.parallel.distributed"
_JOB_HOOK = os.environ.get("DDPD_HOOK", "allreduce")


class _PatchOnImport:
    """An import finder that finds nothing itself, and only adds a step to loading DDP's module."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _DDP_MODULE:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec is None or spec.loader is None:
            return spec
        load = spec.loader.exec_module

        def load_and_patch(module: ModuleType) -> None:
            load(module)
            if module.__name__ == _DDP_MODULE:
                _patch(module)

        spec.loader.exec_module = load_and_patch  # type: ignore[method-assign]
        return spec


def _patch(module: ModuleType) -> None:
    try:
        from ddpd._attach import patch
    except Exception as error:
        if _JOB_HOOK != "allreduce":
            raise
        print(f"ddpd: warning: this process is not monitored: {error}", file=sys.stderr)
    else:
        patch(module)


def _run_shadowed_module() -> None:
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def _stand_by(release: int) -> None:
    """Imports torch, and waits for the restart. Python then starts the script as it always does."""
    import signal

    try:
        import torch._dynamo  # noqa: F401 (DDP's constructor would import it)
    except BaseException as error:
        print(f"ddpd: warning: the standby cannot import torch: {error!r}", file=sys.stderr)
        os._exit(1)
    # Python ignores an exception in sitecustomize and runs the script, so this must exit instead.
    released = b""
    try:
        while (
            not released.endswith(b"\0+") and released != b"+" and (more := os.read(release, 65536))
        ):
            released += more
    finally:
        if not released.endswith(b"+"):
            os._exit(0)
    os.close(release)
    if changed := os.fsdecode(released).split("\0")[:-1]:  # a resize may have changed its rank
        os.environ.update(variable.partition("=")[::2] for variable in changed)
        if attach := sys.modules.get("ddpd._attach"):
            attach.reread_variables()
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
sys.meta_path.insert(0, _PatchOnImport())
try:
    if __name__ == "sitecustomize":
        _run_shadowed_module()
finally:
    if "DDPD_STANDBY" in os.environ:
        _stand_by(int(os.environ.pop("DDPD_STANDBY")))
