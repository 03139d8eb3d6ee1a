import contextlib
import itertools
import shutil
from pathlib import Path

import pytest

from harness import Run, Service
from hosts import Network


def pytest_addoption(parser):
    parser.addoption(
        "--long", action="store_true", help="the full number of kills, jobs and trials"
    )
    parser.addoption("--no-skips", action="store_true", help="a test that cannot run fails")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"skipped, which --no-skips forbids: {report.longrepr[2]}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    slow = Path(__file__).with_name("slow.txt").read_text().splitlines()
    for item in items:
        if any(line in item.nodeid for line in slow):
            item.add_marker(pytest.mark.slow)
    if not config.getoption("--long"):
        items[:] = [item for item in items if not item.get_closest_marker("long")]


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


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Network(tmp_path_factory.mktemp("hosts"), stack)


@pytest.fixture
def start_node(tmp_path, network):
    """Starts one node's `ddpd run` on its host. The nodes share workdir and runs_dir."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start(node, command, workers=1, rendezvous=None, host=None, **keys):
            meeting = {"endpoint": "gpu01", "node_rank": node} | (rendezvous or {})
            job = {"command": command, "workers_per_node": workers, "nodes": 2}
            job |= {"workdir": str(tmp_path), "runs_dir": str(tmp_path / "runs")} | keys
            job["rendezvous"] = {key: value for key, value in meeting.items() if value is not None}
            prefix = network.hosts[node if host is None else host].enter
            run = Run(tmp_path / f"daemon{next(numbers)}", job, node, prefix=prefix)
            stack.callback(run.close)
            return run

        yield start
