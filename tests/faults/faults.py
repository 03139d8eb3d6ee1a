"""The faults that the campaign injects.

Each is a context manager. Training must continue, or recover, both while it is active and
afterwards.
"""

import contextlib
import errno
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from harness import is_alive


@dataclass(frozen=True)
class Fault:
    name: str
    inject: Callable
    # Lists the processes to choose from. If there are none, the fault is skipped.
    targets: Callable | None = None
    restarts: bool | None = False  # whether the job must restart; None if either is right
    is_lasting: bool = False  # it stays active, so another fault can overlap it
    needs_disk: bool = False  # the job needs a writable disk to recover from it
    may_end_all_ranks: bool = False  # so that none hands its state over


def ranks(scenario):
    workers = scenario.workers()
    return scenario.processes(lambda process: process.pid in workers)


def keepers(scenario):
    return [keeper for rank in ranks(scenario) if (keeper := rank.parent())]


def servers(scenario):
    return scenario.processes(lambda process: process.name() == "server")


def store_proxies(scenario):
    return scenario.processes(lambda process: process.name() == "courier")


def daemons(scenario):
    return [node.process for node in scenario.nodes]


def dispensable_nodes(scenario):
    return scenario.nodes[1:] if scenario.kind == "elastic" else []


def send(process, number):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(number)


@contextlib.contextmanager
def kill(_scenario, target):
    send(target, signal.SIGKILL)
    yield


@contextlib.contextmanager
def crash(scenario, target):
    send(target, scenario.random.choice([signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM]))
    yield


@contextlib.contextmanager
def pause(scenario, target):
    send(target, signal.SIGSTOP)
    time.sleep(scenario.random.random() * 0.4)
    send(target, signal.SIGCONT)
    yield


@contextlib.contextmanager
def stop(_scenario, target):
    send(target, signal.SIGSTOP)
    yield
    send(target, signal.SIGCONT)


def end_daemon(number):
    @contextlib.contextmanager
    def inject(scenario, target):
        if number == signal.SIGKILL and scenario.random.random() < 0.3:
            send(scenario.random.choice(keepers(scenario)), signal.SIGSTOP)
        # Stopping one node's daemon stops the job on all nodes, unless that node can just leave.
        ends_alone = number == signal.SIGKILL or any(
            n.process is target for n in dispensable_nodes(scenario)
        )
        ending = [n for n in scenario.nodes if n.process is target or not ends_alone]
        process_tree = [process for n in ending for process in n.process.children(recursive=True)]
        for node in ending:
            node.may_end = True
        send(target, number)
        scenario.wait_for(
            lambda: not any(is_alive(n.process) for n in ending), "the daemons to end"
        )
        if scenario.kind != "serve":  # a service waits for the old processes itself
            scenario.wait_until_gone(process_tree)
        yield
        scenario.wait_until_gone(process_tree)

    return inject


@contextlib.contextmanager
def resize(scenario, node):
    """Takes a node away until the job trains without it, and then starts it again."""
    process_tree, workers = node.process.children(recursive=True), scenario.workers()
    send(node.process, scenario.random.choice([signal.SIGKILL, signal.SIGTERM]))
    scenario.wait_until_gone([node.process, *process_tree])
    node.process.wait()
    nodes = scenario.nodes
    scenario.nodes, scenario.ranks = [other for other in nodes if other is not node], 2
    scenario.wait_for_steps(not_of=workers)
    scenario.check_counters()
    scenario.nodes, scenario.ranks = nodes, 3
    node.start()
    yield


def command_worker(word):
    @contextlib.contextmanager
    def inject(scenario, _target):
        file = scenario.folder / f"order-{scenario.random.randrange(scenario.ranks)}"
        if word == "scribble":
            scenario.scribbled_workers = scenario.workers()
        (scenario.folder / "draft").write_text(f"{word} {scenario.random.randrange(1 << 30)}")
        (scenario.folder / "draft").rename(file)
        scenario.wait_for(lambda: not file.exists(), "a worker to take its command")
        yield

    return inject


@contextlib.contextmanager
def fill_disk(scenario, _target):
    with open(scenario.disk / "ballast", "wb") as ballast:
        size = 0
        for step in (1 << 24, 1 << 18, 1 << 12):
            try:
                while True:
                    os.posix_fallocate(ballast.fileno(), size, step)
                    size += step
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
    yield
    (scenario.disk / "ballast").unlink()


@contextlib.contextmanager
def make_disk_read_only(scenario, _target):
    """Makes the disk read-only with a bind mount: with open files it cannot be remounted."""
    subprocess.run(["mount", "--bind", "-o", "ro", scenario.disk, scenario.disk], check=True)
    yield
    subprocess.run(["umount", "--lazy", scenario.disk], check=True)


@contextlib.contextmanager
def hang_scrapers(scenario, _target):
    """Opens HTTP clients that send nothing, stop halfway, or never read the response."""
    with contextlib.ExitStack() as stack:
        for request in [b"", b"GET /met", b"GET /metrics HTTP/1.1\r\n\r\n"] * 8:
            client = stack.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            host, port = scenario.random.choice(scenario.nodes).address
            client.connect((host, int(port)))
            client.sendall(request)
        yield


ENDS_A_DAEMON = {"needs_disk": True, "may_end_all_ranks": True}
FAULTS = [
    Fault("kill a rank", crash, ranks, restarts=True),
    Fault("pause a rank", pause, ranks),
    Fault("stop a rank", stop, ranks, restarts=True),
    # The server may be a spare, or started for a switch that has not been committed.
    Fault("kill a server", kill, servers, restarts=None),
    Fault("pause a server", pause, servers),
    Fault("stop a server", stop, servers, restarts=None),
    Fault("kill a keeper", kill, keepers, restarts=True),
    Fault("stop a keeper", stop, keepers),
    Fault("kill a store proxy", kill, store_proxies, restarts=True),
    Fault("kill a daemon", end_daemon(signal.SIGKILL), daemons, restarts=True, **ENDS_A_DAEMON),
    Fault("end a daemon", end_daemon(signal.SIGTERM), daemons, restarts=True, **ENDS_A_DAEMON),
    Fault("shrink and grow", resize, dispensable_nodes, restarts=True, needs_disk=True),
    Fault("stop a daemon", stop, daemons),
    Fault("full disk", fill_disk, is_lasting=True),
    Fault("read-only disk", make_disk_read_only, is_lasting=True),
    Fault("hanging scrapers", hang_scrapers, is_lasting=True),
    Fault("scribbled region", command_worker("scribble"), restarts=None),
    # Back-pressure on the worker may count as a stall.
    Fault("flooded stdout", command_worker("flood"), restarts=None),
    Fault("detached children", command_worker("detach")),
]
