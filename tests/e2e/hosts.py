"""Two hosts on a switch, in namespaces of their own, and a SLURM cluster on them."""

import contextlib
import json
import subprocess
from pathlib import Path

import psutil

from harness import DEADLINE, is_alive, named, require, user_environment, wait_for

ADDRESSES = {"login": "10.9.0.254", "gpu01": "10.9.0.1", "gpu02": "10.9.0.2"}

QUICK = {"lost_after": "2s", "timeout": "60s"}  # a rendezvous that soon notices a lost node


class Host:
    """A host in its own namespaces. `local` is a folder that other hosts do not share.

    As on Debian, its own name resolves to loopback.
    """

    def __init__(self, name, folder, stack):
        self.name = name
        self.address = ADDRESSES[name]
        self.disk = folder / name
        self.disk.mkdir()
        known = ADDRESSES | {name: "127.0.1.1", "localhost": "127.0.0.1"}
        (self.disk / "hosts").write_text("".join(f"{a} {n}\n" for n, a in known.items()))
        (self.disk / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        # This process holds the namespaces until its stdin closes, so it ends even if the tests are
        # killed.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = ["unshare", "--net", "--uts", "--mount", "sh", "-c", "echo; exec cat"]
        self.holder = stack.enter_context(subprocess.Popen(holder, **pipes))
        assert self.holder.stdout.readline()
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts", "--mount"]
        self.run("hostname", name)
        self.run("ip", "link", "set", "lo", "up")
        self.run("mount", "--bind", self.disk, folder / "local")
        for file in ("hosts", "nsswitch.conf"):
            self.run("mount", "--bind", self.disk / file, f"/etc/{file}")

    def run(self, *command, check=True, **options):
        options |= {"capture_output": True, "text": True, "timeout": DEADLINE}
        result = subprocess.run([*self.enter, *map(str, command)], **options)
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    def bytes_sent(self):
        (link,) = json.loads(self.run("ip", "-json", "-stats", "link", "show", "wire").stdout)
        return link["stats64"]["tx"]["bytes"]


class Network:
    def __init__(self, folder, stack):
        require("ip", "nft", "nsenter", root=True)
        self.local = folder / "local"
        self.local.mkdir()
        self.login, *self.hosts = (Host(name, folder, stack) for name in ADDRESSES)
        self.login.run("ip", "link", "add", "wire", "type", "bridge")
        for host in self.hosts:
            far_end = ["peer", "name", "wire", "netns", host.holder.pid]
            self.login.run("ip", "link", "add", host.name, "type", "veth", *far_end)
            self.login.run("ip", "link", "set", host.name, "master", "wire", "up")
        for host in (self.login, *self.hosts):
            host.run("ip", "address", "add", f"{host.address}/24", "dev", "wire")
            host.run("ip", "link", "set", "wire", "up")

    @contextlib.contextmanager
    def partition(self):
        """Drops the packets between the two hosts. Both still reach the login host."""
        for host, other in zip(self.hosts, reversed(self.hosts), strict=True):
            chain = f"type filter hook input priority 0; ip saddr {other.address} drop;"
            host.run("nft", "-f", "-", input=f"table ip cut {{ chain in {{ {chain} }}; }}")
        try:
            yield
        finally:
            for host in self.hosts:
                host.run("nft", "delete", "table", "ip", "cut")


class Slurm:
    """A SLURM cluster. Its daemons have PID namespaces too, so that nothing outlives them."""

    def __init__(self, network, folder, stack):
        require("slurmctld", "slurmd", "srun", "munged")
        self.network, self.folder, self._stack = network, folder, stack
        self.environment = user_environment(SLURM_CONF=str(folder / "slurm.conf"))
        self.environment["DDPD_SOCKET_DIR"] = str(folder)
        (folder / "slurm.conf").write_text(self._configuration())
        (folder / "key").write_bytes(b"only these tests' daemons know this key")
        (folder / "key").chmod(0o600)
        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        self._start(network.login, "munged", "-F", "--force", f"--socket={folder}/munge", *files)
        wait_for((folder / "munge").exists, "munge")
        self._start(network.login, "slurmctld", "-D")
        wait_for(lambda: ":6817" in network.login.run("ss", "-ltn").stdout, "slurmctld")
        self._nodes = [self._start(host, "slurmd", "-D") for host in network.hosts]
        wait_for(lambda: self.run("sinfo", "-ho", "%D %t").stdout == "2 idle\n", "the nodes")

    def _configuration(self):
        settings = {
            "ClusterName": "ddpd",
            "SlurmctldHost": f"login({ADDRESSES['login']})",
            # Expire credentials quickly, since a requeued job waits until its own has expired.
            "AuthInfo": f"socket={self.folder}/munge,cred_expire=5",
            "StateSaveLocation": self.folder,
            "SlurmdSpoolDir": self.folder / "spool-%n",
            "SlurmctldPidFile": self.folder / "slurmctld.pid",
            "SlurmdPidFile": self.folder / "%n.pid",
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
            "MailProg": "/bin/true",
            "PreemptType": "preempt/partition_prio",
            "PreemptMode": "REQUEUE",
        }
        nodes = [f"NodeName={h.name} NodeAddr={h.address} CPUs=8\n" for h in self.network.hosts]
        # No test waits out this GraceTime, so SLURM itself never requeues a job that is preempted.
        partitions = [
            "PartitionName=all Nodes=ALL Default=YES PriorityTier=1 GraceTime=3600\n",
            "PartitionName=urgent Nodes=ALL PriorityTier=2\n",
        ]
        lines = [f"{key}={value}\n" for key, value in settings.items()]
        return "".join([*lines, *nodes, *partitions])

    def _start(self, host, *command):
        isolate = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
        reap = ["bash", "-c", '"$@" </dev/null & read -r', "init"]
        with open(self.folder / f"{host.name}-{command[0]}.log", "w") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
            launch = [*host.enter, *isolate, *reap, *command]
            process = subprocess.Popen(launch, env=self.environment, **streams)
        return psutil.Process(self._stack.enter_context(process).pid)

    def enter(self, folder):
        return [*self.network.login.enter, "env", f"--chdir={folder}"]

    def run(self, *command, cwd=Path("/"), **options):
        in_folder = ["env", f"--chdir={cwd}", *command]
        return self.network.login.run(*in_folder, env=self.environment, **options)

    def preempt(self):
        """Submits a job that needs both nodes, and ends as soon as it has them."""
        flags = ["--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null"]
        self.run("sbatch", *flags, "--wrap=true")

    def state_of(self, job):
        return self.run("squeue", "-h", "--states=all", f"--jobs={job}", "-o%T").stdout.strip()

    def processes(self, node, *names):
        return named(self._nodes[node].children(recursive=True), *names)

    def wait_until_idle(self):
        """Waits until no job is left, and no process of one."""

        def leftovers():
            found = [p for node in self._nodes for p in node.children(recursive=True)]
            return [p for p in set(found) - set(named(found, "slurmd")) if is_alive(p)]

        wait_for(lambda: not self.run("squeue", "-h").stdout, "the queue to empty")
        wait_for(lambda: len(leftovers()) == len(self._nodes), "all but each node's init to end")
