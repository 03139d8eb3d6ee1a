"""`ddpd build-hooks`: builds the native hooks for the torch of the interpreter that runs this."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

sys.path[0] = os.path.join(os.path.dirname(__file__), "python")
from ddpd import _natives  # noqa: E402 - the package is not on the path before

BYTES_PER_COMPILER = 2 << 30


def say(text: str) -> None:
    print(f"ddpd: {text}", file=sys.stderr)


def fail(text: str, code: int = 1) -> NoReturn:
    say(f"error: {text}")
    sys.exit(code)


def run(*command: object, cwd: Path) -> None:
    words = list(map(str, command))
    result = subprocess.run(words, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if result.returncode != 0:
        sys.stderr.buffer.write(result.stdout[-20000:])
        fail("the build has failed. It needs GCC 12 or later ($CXX), and this Python's headers")


def build(scratch: Path) -> Path:
    search = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    cmake = shutil.which("cmake", path=search)
    if cmake is None:
        fail(f"it needs CMake 3.25 or later: {sys.executable} -m pip install cmake")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    jobs = max(1, min(len(os.sched_getaffinity(0)), memory // BYTES_PER_COMPILER, 8))
    settings = ["-DDDPD_HOOKS_ONLY=ON", f"-DPython_EXECUTABLE={sys.executable}"]
    settings += ["-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_CXX_FLAGS_RELEASE=-O2"]
    run(cmake, "-E", "tar", "xf", Path(_natives.PRIVATE_FOLDER, "sources.tar.gz"), cwd=scratch)
    run(cmake, "-S", ".", "-B", "build", *settings, cwd=scratch)
    run(cmake, "--build", "build", "--parallel", jobs, cwd=scratch)
    # It is published only if it loads.
    built = scratch / "build" / "lib"
    check = "import sys, torch; from ddpd import _meter, _natives; _natives.load(sys.argv[1])"
    run(sys.executable, "-c", check, built / "ddpd", cwd=Path(sys.path[0]))
    return built


def publish(built: Path, target: Path) -> None:
    """By one rename, so that nobody sees a part, even where the lock does not hold."""
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent) as draft:
        shutil.copytree(built, Path(draft, "lib"))
        try:
            os.rename(Path(draft, "lib"), target)
        except OSError:
            if _natives.find() is None:
                raise


def main() -> None:
    identity = _natives.torch_identity()
    if identity is None or not _natives.is_supported(identity.split()[0]):
        fail(_natives.advice(), 2)
    if _natives.find() is None:
        target = Path(_natives.cache_folder(identity))
        target.parent.mkdir(parents=True, exist_ok=True)
        say(f"building the hooks for torch {identity.split()[0]}, which takes a few minutes")
        with open(target.parent / f".{target.name}.lock", "a") as lock:
            with contextlib.suppress(OSError):  # not every shared file system has locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            if _natives.find() is None:
                with tempfile.TemporaryDirectory(prefix="ddpd-build-") as scratch:
                    publish(build(Path(scratch)), target)
    print(_natives.find())


try:
    main()
except OSError as error:
    fail(f"{error}; DDPD_BUILDS_DIR chooses another folder for the result, and TMPDIR for the work")
except KeyboardInterrupt:
    sys.exit(130)
