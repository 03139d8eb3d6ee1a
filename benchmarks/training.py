"""Compares ddpd's hooks and transports with PyTorch's own."""

from __future__ import annotations

import statistics
from typing import Any

from jobs import can_make_hosts, contest, microbenchmark
from table import row, speed_up, spread, verdict

SHM = {"name": "allreduce"}
GROUP = {"name": "allreduce", "transport": "process_group"}
GRADIENT_BYTES = 4 * (2048 * 2048 + 2048) * 4  # of the large workload


def step() -> None:
    for workload, ranks, target in (
        ("Transformer", 2, 1.2),
        ("CNN", 2, 1.25),
        ("large", 2, 1.5),
        ("small", 2, 2.5),
        ("large", 4, 1),
        ("small", 4, 1),
    ):
        contestants = {"peer": "plain", "ours": SHM, "bound": "no DDP"}
        rounds = 20 if ranks == 4 else 60  # many short turns, since the machine's speed jumps
        arguments = ["steps.py", workload, rounds, 5 if workload == "small" else 1]
        times = contest(arguments, contestants, {"shm_dense_allreduce"}, ranks)["times"]
        note = f"; no DDP {statistics.median(times['bound']) * 1e3:.3g} ms"
        work = f"Step, {workload}, {ranks} ranks"
        speed_up(work, "plain DDP", times["peer"], times["ours"], target, note)


def sparse() -> None:
    contestants = {"peer": "gloo", "shm": SHM, "tcp": GROUP}
    ops = {"shm_sparse_allreduce", "gloo_sparse_allreduce"}
    times = contest(["averages.py", "sparse", 15, 5], contestants, ops)["times"]
    speed_up("Sparse, one host", "Gloo", times["peer"], times["shm"], 5)
    speed_up("Sparse, over TCP (loopback)", "Gloo", times["peer"], times["tcp"], 1.3)


def two_levels() -> None:
    if not can_make_hosts():
        return
    hooks = {name: {"name": name} for name in ("allreduce", "bf16", "int8")}
    contestants = {"peer": "plain", "bound": "no DDP"} | hooks
    arguments = ["steps.py", "Transformer, 16 tokens", 7, 3]
    result = contest(arguments, contestants, {"two_level_dense_allreduce"}, 4, link="1gbit")
    times, sent = result["times"], result["bytes"]
    for hook, target in (("allreduce", 1.3), ("bf16", None), ("int8", 2.3)):
        note = f"; {sent[hook] / 1e6:.3g} MB from each host, peer {sent['peer'] / 1e6:.3g}"
        note += f"; no DDP {statistics.median(times['bound']) * 1e3:.3g} ms"
        work = f"Step, Transformer, 2 hosts of 2 ranks, `{hook}`"
        speed_up(work, "plain DDP", times["peer"], times[hook], target, note)


def link() -> None:
    if not can_make_hosts():
        return
    hooks: dict[str, Any] = {name: {"name": name} for name in ("int8", "fp16", "allreduce", "noop")}
    hooks["powersgd"] = {"name": "powersgd", "rank": 4, "start_step": 0}
    contestants = {"plain DDP": "plain", "stock fp16": "stock fp16"} | hooks
    result = contest(
        ["steps.py", "large", 7, 3], contestants, {"gloo_dense_allreduce"}, link="1gbit"
    )
    for hook, peer, share, target in (
        ("int8", "plain DDP", 0.254, 3),
        ("powersgd", "plain DDP", 0.0044, 4),
        ("fp16", "stock fp16", 0.5, 1),
        ("allreduce", "plain DDP", 1, None),
    ):
        sent = result["bytes"][hook]
        if not 0.95 < sent / (share * GRADIENT_BYTES) < 1.2:
            raise RuntimeError(f"{hook} put {sent:.0f} bytes on the link, not {share} of the whole")
        note = f"; {sent / 1e6:.3g} MB on the link, peer {result['bytes'][peer] / 1e6:.3g}"
        times = result["times"]
        note += f"; noop {statistics.median(times['noop']) * 1e3:.3g} ms"
        speed_up(f"Step, large, 1 Gbit/s, `{hook}`", peer, times[peer], times[hook], target, note)


def rpc() -> None:
    for what, size, repeats in (
        ("dense, 25 MiB", 25, 3),
        ("dense, 1 MiB", 1, 20),
        ("sparse", "sparse", 3),
    ):
        op = "rpc_sparse" if size == "sparse" else "rpc_dense"
        # Alternate separate jobs, since the peer's threads poll shared memory even when it is idle.
        times: dict[str, list[float]] = {"peer": [], "ours": []}
        for name, hook, ops in [("peer", "torch rpc", set()), ("ours", {"name": "rpc"}, {op})] * 2:
            times[name] += contest(["averages.py", size, 8, repeats], {name: hook}, ops)["times"][
                name
            ]
        speed_up(f"`rpc`, {what}, one host", "torch.distributed.rpc", *times.values(), 2)

        contestants = {
            "peer": "torch rpc tcp",
            "ours": {"name": "rpc", "transport": "process_group"},
        }
        times = contest(["averages.py", size, 15, repeats], contestants, {op})["times"]
        speed_up(
            f"`rpc`, {what}, over TCP", "torch.distributed.rpc", times["peer"], times["ours"], 2
        )


def memory() -> None:
    for mebibytes in (64, 256):
        found = {}
        for name, hook in (("peer", "plain"), ("ours", SHM)):
            ops = {"shm_dense_allreduce"} if name == "ours" else set()
            found[name] = contest(["memory.py", mebibytes], {name: hook}, ops)
        cells = (f"{found[name]['peak']:.0f} MiB" for name in ("peer", "ours"))
        result = f"transport's buffers {found['ours']['buffers']:.1f} MiB"
        row(
            f"A worker's peak memory, {mebibytes} MiB of gradients",
            "plain DDP",
            *cells,
            result,
            verdict("no higher", found["ours"]["peak"] <= found["peer"]["peak"]),
        )


def overhead() -> None:
    for workload, rounds, repeats in (("Transformer", 40, 3), ("large", 60, 3), ("small", 60, 5)):
        contestants = {"peer": "plain", "ours": GROUP, "again": "plain"}
        times = contest(
            ["steps.py", workload, rounds, repeats], contestants, {"gloo_dense_allreduce"}
        )["times"]
        peer, ours, again = (statistics.median(times[name]) for name in contestants)
        result = f"{ours / peer - 1:+.1%}; a second plain DDP {again / peer - 1:+.1%}"
        work = f"Step, {workload}, `process_group`, scraped"
        row(
            work,
            "plain DDP",
            spread(times["peer"]),
            spread(times["ours"]),
            result,
            verdict("1%", ours <= 1.01 * peer),
        )

    times = microbenchmark("bucket_cost")
    added = statistics.median(times["ours"]) - statistics.median(times["peer"])
    cells = spread(times["peer"]), spread(times["ours"]), f"{added * 1e6:+.2f} µs"
    row("One tiny bucket, no network", "plain reducer", *cells, verdict("2 µs", added < 2e-6))
