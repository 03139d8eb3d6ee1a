"""The hook configurations that scripts/hook_suite.py runs, and the tolerance of each."""

import re

import torch

from harness import ddpd, preloaded, some, torchrun

STOCK = "torch.distributed.algorithms.ddp_comm_hooks.default_hooks"
OPTIONS = {
    "rpc": [
        {"servers": 1, "reduce": "batch", "transport": "shm"},
        {"servers": 2, "reduce": "on_arrival", "transport": "shm"},
        {"servers": 2, "reduce": "batch", "transport": "process_group"},
        {"servers": 1, "reduce": "on_arrival", "transport": "process_group"},
    ],
    "sparse_rpc": [{"servers": 2, "transport": t} for t in ("shm", "process_group")],
    "powersgd": [{"start_step": 0, "transport": t} for t in ("shm", "process_group")],
    "python": [{"function": f"{STOCK}:allreduce_hook"}],
}
# Each lossy hook's allowed error, as a fraction of the gradient's norm. The suite's matrices have
# rank 1 on each worker, which PowerSGD can represent.
LOSSY_TOLERANCE = {"fp16": 2e-3, "bf16": 2e-2, "int8": 4e-2, "powersgd": 2e-2}
ROUNDING = {torch.float64: 1e-14, torch.float32: 1e-6, torch.half: 2e-3, torch.bfloat16: 2e-2}


def every_configuration():
    for entry in re.split(r"\n(?=\w)", ddpd("hooks").stdout):
        name = entry.split()[0]
        routes = [{"transport": t} for t in ("shm", "process_group")]
        for options in OPTIONS.get(name, routes if "    transport:" in entry else [{}]):
            label = "_".join([name, *(str(v) for k, v in options.items() if k != "function")])
            yield label, {"name": name, **options}


HOOKS = dict(every_configuration())
SENDING = [label for label in HOOKS if label != "noop"]
# Three ranks, of which two share a host. See move_to_own_host() in scripts/common.py.
TWO_HOSTS = {"HOSTS": "a b a"}
ON_TWO_HOSTS = {
    label: hook | {"transport": "auto"} if hook.get("transport") == "shm" else hook
    for label, hook in HOOKS.items()
}


def plain_gradients(ranks, folder):
    torchrun(ranks, "--no-python", *preloaded("hook_suite.py", '{"plain": {}}'), cwd=folder)
    return torch.load(folder / "gradients-0.pt")["plain"]


def assert_near(hook, found, expected, typical):
    assert found.keys() == expected.keys()
    for name, gradient in some(found.items()):
        assert gradient.dtype == expected[name].dtype
        allowed = ROUNDING[gradient.dtype] + (
            0 if gradient.is_sparse else LOSSY_TOLERANCE.get(hook, 0)
        )
        error = gradient.to_dense().double() - expected[name].to_dense().double()
        # Small parameters share a block of int8 with their neighbours, whose values are about 1.
        size = max(typical[name].to_dense().double().norm(), gradient.numel() ** 0.5)
        assert error.norm() <= allowed * size, name
        if expected[name].is_sparse:
            assert torch.equal(gradient.indices(), expected[name].indices()), name


def ops_of(hook):
    """The tests ask for the transport `auto` only where it has two levels."""
    carrier = "shm" if hook.get("transport") == "shm" else "gloo"
    dense = "two_level" if hook.get("transport") == "auto" else carrier
    return {
        "rpc": ("rpc_dense", "rpc_sparse"),
        "sparse_rpc": (f"{dense}_dense_allreduce", "rpc_sparse"),
        "python": ("custom_dense", "custom_sparse"),
        "noop": ("none", "none"),
    }.get(hook["name"], (f"{dense}_dense_allreduce", f"{carrier}_sparse_allreduce"))
