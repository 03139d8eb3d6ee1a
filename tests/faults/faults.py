"""What can go wrong in a scene.

A fault is a context manager: training must go on within it, and again after it.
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
    strike: Callable
    victims: Callable | None = None  # it needs at least one
    restarts: bool | None = False  # None if either is right
    lasts: bool = False  # and so another can strike meanwhile
    needs_disk: bool = False  # for the job to come back


def ranks(scene):
    workers = scene.workers()
    return scene.processes(lambda process: process.pid in workers)


def keepers(scene):
    return [keeper for rank in ranks(scene) if (keeper := rank.parent())]


def servers(scene):
    return scene.processes(lambda process: process.name() == "server")


def couriers(scene):
    return scene.processes(lambda process: process.name() == "courier")


def daemons(scene):
    return [node.process for node in scene.nodes]


def send(process, number):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(number)


@contextlib.contextmanager
def kill(_scene, victim):
    send(victim, signal.SIGKILL)
    yield


@contextlib.contextmanager
def crash(scene, victim):
    send(victim, scene.random.choice([signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM]))
    yield


@contextlib.contextmanager
def pause(scene, victim):
    send(victim, signal.SIGSTOP)
    time.sleep(scene.random.random() * 0.4)
    send(victim, signal.SIGCONT)
    yield


@contextlib.contextmanager
def stop(_scene, victim):
    send(victim, signal.SIGSTOP)
    yield
    send(victim, signal.SIGCONT)


def end_daemon(number):
    @contextlib.contextmanager
    def strike(scene, victim):
        if number == signal.SIGKILL and scene.random.random() < 0.3:
            send(scene.random.choice(keepers(scene)), signal.SIGSTOP)
        # A request to stop is for all nodes.
        ending = [n for n in scene.nodes if n.process is victim or number != signal.SIGKILL]
        family = [process for n in ending for process in n.process.children(recursive=True)]
        for node in ending:
            node.may_end = True
        send(victim, number)
        scene.wait_for(lambda: not any(is_alive(n.process) for n in ending), "the daemons to end")
        if scene.kind != "serve":  # which itself waits for them
            scene.wait_until_gone(family)
        yield
        scene.wait_until_gone(family)

    return strike


def order(word):
    @contextlib.contextmanager
    def strike(scene, _victim):
        file = scene.folder / f"order-{scene.random.randrange(scene.ranks)}"
        (scene.folder / "draft").write_text(f"{word} {scene.random.randrange(1 << 30)}")
        (scene.folder / "draft").rename(file)
        scene.wait_for(lambda: not file.exists(), "a worker to take its order")
        yield

    return strike


@contextlib.contextmanager
def fill_disk(scene, _victim):
    with open(scene.disk / "ballast", "wb") as ballast:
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
    (scene.disk / "ballast").unlink()


@contextlib.contextmanager
def protect_disk(scene, _victim):
    """By a mount on top, since a disk with open files cannot be remounted."""
    subprocess.run(["mount", "--bind", "-o", "ro", scene.disk, scene.disk], check=True)
    yield
    subprocess.run(["umount", "--lazy", scene.disk], check=True)


@contextlib.contextmanager
def hang_scrapers(scene, _victim):
    """Some say nothing, some stop halfway, and some never read the page."""
    with contextlib.ExitStack() as stack:
        for request in [b"", b"GET /met", b"GET /metrics HTTP/1.1\r\n\r\n"] * 8:
            client = stack.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            host, port = scene.random.choice(scene.nodes).address
            client.connect((host, int(port)))
            client.sendall(request)
        yield


FAULTS = [
    Fault("kill a rank", crash, ranks, restarts=True),
    Fault("pause a rank", pause, ranks),
    Fault("stop a rank", stop, ranks, restarts=True),
    Fault("kill a server", kill, servers, restarts=None),  # it may be a spare, or on trial
    Fault("pause a server", pause, servers),
    Fault("stop a server", stop, servers, restarts=None),
    Fault("kill a keeper", kill, keepers, restarts=True),
    Fault("stop a keeper", stop, keepers),
    Fault("kill a courier", kill, couriers, restarts=True),
    Fault("kill a daemon", end_daemon(signal.SIGKILL), daemons, restarts=True, needs_disk=True),
    Fault("end a daemon", end_daemon(signal.SIGTERM), daemons, restarts=True, needs_disk=True),
    Fault("stop a daemon", stop, daemons),
    Fault("full disk", fill_disk, lasts=True),
    Fault("read-only disk", protect_disk, lasts=True),
    Fault("hanging scrapers", hang_scrapers, lasts=True),
    Fault("scribbled region", order("scribble"), restarts=None),
    Fault("flooded stdout", order("flood"), restarts=None),  # to hold it back may be a stall
    Fault("detached children", order("detach")),
]
