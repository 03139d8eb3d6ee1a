"""A training job to inject faults into, and the checks that must hold meanwhile."""

import contextlib
import json
import os
import struct
import subprocess
import time

import psutil

from harness import free_port, is_alive
from node import Node, Violation

KINDS = ("run", "serve", "nodes", "elastic")
LOSSLESS = ["allreduce", "hybrid", "rpc", "sparse_rpc"]
LOSSY = ["fp16", "bf16", "int8", "powersgd"]
ON_TWO_HOSTS = [
    *("unshare", "--uts", "sh", "-c"),
    'hostname "host$((RANK / 2))" && GLOO_SOCKET_IFNAME=lo exec "$@"',
    "sh",
]
TIMEOUT = 120  # seconds; a longer wait counts as a hang


class Scenario:
    """One job under one `ddpd run` (kind `run`), two (`nodes`), up to three (`elastic`), or a
    busy `serve`.
    """

    def __init__(self, kind, folder, random, program, worker, is_python):
        self.kind, self.folder, self.random = kind, folder, random
        self.disk = folder / "disk"
        self.disk.mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "disk", self.disk], check=True)
        self.ranks = 2 if kind == "nodes" or is_python else random.choice([2, 3])
        if kind == "elastic":
            self.ranks = 3
        self.keeps_state = is_python
        self.scribbled_workers = None  # those of the latest attempt that has had that fault
        if kind == "serve" and not is_python:  # gradients then go through two levels
            self.ranks, worker = 3, [*ON_TWO_HOSTS, *worker]
        self.hooks = random.choice([LOSSLESS, LOSSLESS + LOSSY])
        self.clients = {}
        job = {
            "name": "train",
            "command": worker,
            "workdir": str(folder),
            "env": {"TOLERANCE": 1e-6 if self.hooks == LOSSLESS else 0.03, "OMP_NUM_THREADS": 1},
            "workers_per_node": self.ranks,
            "hook": self.draw_hook(random.choice([["rpc", "sparse_rpc"], self.hooks])),
            "restart": {"max": 1000, "backoff": 0, "standby": is_python},
            "stop_grace": 0.3,
            "stall": {"warn_after": 1, "fail_after": 4},
        }
        if is_python:
            job["keep"] = {"dir": str(self.disk / "keep"), "every": 1}
        own = {"runs_dir": str(self.disk / "runs"), "metrics": {"listen": "127.0.0.1:0"}}
        console = random.choice([subprocess.DEVNULL, subprocess.PIPE])  # nobody reads the pipe
        if kind == "serve":
            (folder / "jobs").mkdir()
            (folder / "jobs" / "train.yaml").write_text(json.dumps(job))
            files = [own | {"state_dir": str(self.disk / "state")}]
        elif kind in ("nodes", "elastic"):
            rendezvous = {"endpoint": f"127.0.0.1:{free_port()}", "lost_after": 5, "last_call": 1}
            job |= own | {"nodes": "2:3" if kind == "elastic" else 2, "workers_per_node": 1}
            files = [job | {"rendezvous": rendezvous | {"node_rank": n}} for n in range(self.ranks)]
        else:
            files = [job | own]
        self.nodes = []
        for number, keys in enumerate(files):
            (folder / f"daemon-{number}").mkdir()
            if kind == "serve":
                keys["jobs_dir"] = str(folder / "jobs")
            file = folder / f"daemon-{number}" / "ddpd.yaml"
            command = "serve" if kind == "serve" else "run"
            self.nodes.append(Node(program, command, file, keys, console))

    def draw_hook(self, names):
        hook = {"name": self.random.choice(names)}
        if hook["name"] != "hybrid":
            hook["transport"] = self.random.choice(["auto", "process_group"])
        if "rpc" in hook["name"]:
            hook["servers"] = self.random.choice([1, 2])
            hook["reduce"] = self.random.choice(["batch", "on_arrival"])
        return hook

    def keep_busy(self):
        """Starts client requests, so that the next fault finds some in flight."""
        name = f"short-{len(self.clients)}"
        if self.kind == "serve":
            job = {"name": name, "command": ["touch", f"{name}.ran"], "restart": {"max": 1000}}
            (self.folder / f"{name}.yaml").write_text(json.dumps(job))
            self.clients[name] = self.nodes[0].client("submit", self.folder / f"{name}.yaml")
        if self.random.random() < 0.25:
            hook = json.dumps(self.draw_hook(self.hooks))
            node = self.random.choice(self.nodes)
            self.clients[f"switch-{name}"] = node.client("switch-hook", "train", hook)
        time.sleep(self.random.random() * 0.05)

    def wait_for(self, condition, what, kind="hang", timeout=TIMEOUT):
        deadline = time.monotonic() + timeout
        while not condition():
            if time.monotonic() > deadline:
                raise Violation(kind, f"waited {timeout} s for {what}")
            time.sleep(0.02)

    def wait_until_gone(self, processes):
        try:
            self.wait_for(lambda: not any(map(is_alive, processes)), "them", timeout=40)
        except Violation:
            left = [process.cmdline() for process in processes if is_alive(process)]
            raise Violation("leftover process", str(left)) from None

    def positions(self):
        """Returns each rank's pid and step, as the rank itself reports them."""
        found = []
        for rank in range(self.ranks):
            file = self.folder / f"progress-{rank}"
            data = file.read_bytes() if file.exists() else b""
            found.append(struct.unpack("qq", data or bytes(16)))
        return found

    def workers(self):
        return [pid for pid, _ in self.positions()]

    def processes(self, test):
        found = []
        for node in self.nodes:
            with contextlib.suppress(psutil.Error):
                for process in node.process.children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        found += [process] if test(process) and is_alive(process) else []
        return found

    def wait_for_steps(self, not_of=()):
        """Waits until every rank has made three more steps, in a process not listed in `not_of`."""
        before = self.positions()

        def has_advanced():
            for node in self.nodes:
                node.keep_alive()
            if (self.folder / "wrong").exists():
                raise Violation("wrong gradient", (self.folder / "wrong").read_text()[:200])
            now = self.positions()
            before[:] = [a if a[0] == b[0] else b for a, b in zip(before, now, strict=True)]
            pairs = zip(before, now, strict=True)
            return all(step >= first + 3 and pid not in not_of for (_, first), (pid, step) in pairs)

        self.wait_for(has_advanced, "training to go on")

    def check_no_step_is_lost(self, before):
        """`before` are the positions before a fault that a rank has survived."""
        workers = [pid for pid, _ in before]
        if self.keeps_state and self.workers() != workers != self.scribbled_workers:
            first, finished = (
                int((self.folder / "first-step").read_text()),
                min(x for _, x in before),
            )
            if first < finished:
                raise Violation("lost step", f"it went back from step {finished} to {first}")

    def check_counters(self):
        return sum(node.check_counters() for node in self.nodes)

    def check_accepted_jobs(self):
        for client in self.clients.values():
            self.wait_for(lambda client=client: client.poll() is not None, client.args)
            client.stdout.close()
        names = [n for n, c in self.clients.items() if n.startswith("short") and c.returncode == 0]

        def have_run():
            status = json.loads(self.nodes[0].client("status", "--json").communicate()[0])
            done = {job["name"] for job in status["jobs"] if job["state"] == "succeeded"}
            return all(name in done and (self.folder / f"{name}.ran").exists() for name in names)

        self.wait_for(have_run, f"all of {names} to succeed", "lost job")
        return len(names)

    def finish(self):
        """Stops the job as a user would, and checks what it leaves behind."""
        self.nodes[0].process.terminate()  # that of node 0 stops an elastic job too
        self.wait_for(lambda: all(n.process.poll() is not None for n in self.nodes), "the end")
        self.wait_until_gone(psutil.Process().children(recursive=True))
        if left := [*self.folder.rglob("*.sock"), *self.disk.rglob("targets.json")]:
            raise Violation("leftover file", str(left))
        for run in self.disk.glob("runs/train-*"):
            report = self.nodes[0].client("report", run)
            if not report.communicate()[0] or report.returncode != 0:
                raise Violation("unreadable run", str(run))
        for log in (*self.folder.glob("daemon-*/*.log"), *self.disk.rglob("*.log")):
            if b"Sanitizer" in (text := log.read_bytes()) or b": runtime error: " in text:
                raise Violation("sanitizer report", str(log))

    def close(self, keeps_files):
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
        with contextlib.suppress(ChildProcessError):
            while os.wait():
                pass
        if keeps_files:
            subprocess.run(["cp", "-r", self.disk, self.folder / "files"], check=True)
        subprocess.run(["umount", "--lazy", self.disk], check=True)
