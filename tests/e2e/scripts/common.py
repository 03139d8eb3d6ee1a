"""What the tests' training scripts share. It imports nothing of ddpd."""

import ctypes
import os
import socket

import torch
import torch.distributed as dist
from torch import nn


def move_to_own_host():
    """Takes this rank's host name from the list in HOSTS, if that is set. Call it first of all."""
    if "HOSTS" in os.environ:
        new_uts_namespace = 0x04000000
        assert ctypes.CDLL(None).unshare(new_uts_namespace) == 0
        socket.sethostname(os.environ["HOSTS"].split()[int(os.environ["RANK"])])
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"


def named(name, *layers):
    """Returns a Sequential with this class name, which becomes its `model` label."""
    return type(name, (nn.Sequential,), {})(*layers)


def choose_hook(hook):
    """Sets the hook of the next model, through the variables that the daemon normally sets."""
    for variable in [name for name in os.environ if name.startswith("DDPD_HOOK")]:
        del os.environ[variable]
    for option, value in hook.items():
        os.environ["DDPD_HOOK" if option == "name" else f"DDPD_HOOK_OPTION_{option}"] = str(value)


def generator(*keys):
    return torch.Generator().manual_seed(hash((dist.get_rank(), *keys)) % 2**31)


def step(model, number=0, width=4):
    model.zero_grad()
    model(torch.randn(8, width, generator=generator(number))).square().mean().backward()


def assert_same_on_all_ranks(tensor):
    first = tensor.detach().clone()
    dist.broadcast(first, 0)
    assert torch.equal(first, tensor)
