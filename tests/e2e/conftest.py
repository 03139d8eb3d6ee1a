import contextlib
import itertools
import shutil

import pytest

from harness import Run, Service


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="the full number of kills and of jobs")


def pytest_sessionstart():
    if shutil.which("ddpd") is None:
        pytest.exit("ddpd is not on PATH; run the tests with ./dev test", returncode=2)


@contextlib.contextmanager
def _starter(folder):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start(command, workers=1, popen=None, **keys):
            job = {"command": command, "workers_per_node": workers} | keys
            run = Run(folder / f"job{next(numbers)}", job, **(popen or {}))
            stack.callback(run.close)
            return run

        yield start


@pytest.fixture
def start(tmp_path):
    """Starts `ddpd run` on a job with these keys, and kills it when the test ends."""
    with _starter(tmp_path) as starter:
        yield starter


@pytest.fixture(scope="module")
def start_shared(tmp_path_factory):
    """The same, for runs that several tests look at."""
    with _starter(tmp_path_factory.mktemp("shared")) as starter:
        yield starter


@pytest.fixture
def serve(tmp_path):
    """Starts `ddpd serve` with these keys and job files, or `like` one that has ended."""
    with contextlib.ExitStack() as stack:

        def start(jobs=None, like=None, popen=None, **keys):
            service = Service(tmp_path, like.keys if like else keys, jobs or {}, **(popen or {}))
            stack.callback(service.close)
            return service

        yield start


@pytest.fixture
def sized(request):
    """Chooses between the size for every day and that for --long."""
    return lambda short, long: long if request.config.getoption("--long") else short
