"""Saves what a script can see of .grad in each case named, and DDP's copies in the last step."""

import sys
import time

import torch
import torch.distributed as dist
from common import generator
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS = 5
seen = []


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(8, 300), nn.Linear(300, 300)
        self.extra = nn.ParameterList(torch.randn(300) for _ in range(2))
        self.combine = lambda a, b: a * b

    def forward(self, x):
        return self.last(self.first(x).tanh()) * self.combine(*self.extra)


def see(*values):
    seen.extend(value.detach().clone() if torch.is_tensor(value) else value for value in values)


def train(module, before=None, shape=(4, 8), set_to_none=True, **options):
    """Returns how many gradients the last step copied back.

    before(step, inputs) is called ahead of each step, and may return other inputs.
    """
    model = DistributedDataParallel(module, bucket_cap_mb=0.1, **options)
    earlier = []
    for step in range(STEPS):
        inputs = torch.randn(shape, generator=generator(step)).requires_grad_()
        if before and torch.is_tensor(replaced := before(step, inputs)):
            inputs = replaced
        model.zero_grad(set_to_none)
        loss = model(inputs).square().mean()
        with torch.autograd.profiler.profile(enabled=step == STEPS - 1) as profile:
            loss.backward()
        see(*earlier)
        earlier = [parameter.grad for parameter in module.parameters()]
        for gradient in earlier:
            see(gradient, gradient.stride(), gradient.storage_offset(), gradient._base is None)
    return sum("copy_bucket_to_grad" in event.name for event in profile.function_events)


def in_mid_backward(net, action, first_step=0):
    """Runs `action` when DDP has taken the last layer's gradients, but not yet the first's."""
    active = []

    def on_gradient(_):
        if active[-1]:
            action(net.last.weight)

    net.first.weight.register_hook(on_gradient)
    return lambda step, _: active.append(step >= first_step)


def same_tensors(net):
    made = []
    net.last.weight.register_post_accumulate_grad_hook(lambda weight: made.append(weight.grad))
    return train(net, lambda step, _: step and see(made[-1] is net.last.weight.grad))


def zeroed(net):
    return train(net, set_to_none=False)


def channels_last(_):
    layers = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 1))
    return train(layers.to(memory_format=torch.channels_last), shape=(2, 3, 5, 5))


def read_in_mid_backward(net):
    def read(weight):
        time.sleep(0.05)  # long enough for a reduction that ran beside backward
        see(weight.grad)

    return train(net, in_mid_backward(net, read))


def read_long_after_the_last_bucket(net):
    def read(_):
        time.sleep(0.7 * (dist.get_rank() == 0))
        see(net.last.weight.grad)

    def slow_down(step, inputs):
        if step == 3:
            inputs = inputs * 1  # the engine runs what was made first last
            inputs.register_hook(read)
        return inputs

    return train(net, slow_down)


def replaced_in_mid_backward(net):
    def replace(weight):
        weight.grad = torch.ones_like(weight) if dist.get_rank() else None

    return train(net, in_mid_backward(net, replace, first_step=3))


def changed_in_mid_backward(net):
    return train(net, in_mid_backward(net, lambda weight: weight.grad.zero_()))


def changed_through_data(net):
    return train(net, in_mid_backward(net, lambda weight: weight.grad.data.zero_()))


def changed_from_step_2(net):
    return train(net, in_mid_backward(net, lambda weight: weight.grad.zero_(), first_step=2))


def changed_after_ddps_hook(net):
    def zero(*_):
        net.last.weight.grad.zero_()

    def add_hook(step, _):
        if step == 3:
            accumulator = torch.autograd.graph.get_gradient_edge(net.last.weight).node
            accumulator.register_hook(zero)

    return train(net, add_hook)


def one_memory_for_two(net):
    net.combine = lambda a, b: (a.view(1, -1) + b.view(1, -1)).sin()
    copies = train(net)
    see(net.extra[0].grad.data_ptr() == net.extra[1].grad.data_ptr())
    return copies


def views_of_buckets(net):
    return train(net, gradient_as_bucket_view=True)


def batched_copies(net):
    return train(net, batched_grad_copy=True)


def one_rank_fails_after_its_last_bucket(net):
    class Failing(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())

        @staticmethod
        def backward(_, gradient):
            if step == 3 and dist.get_rank() == 1:
                raise torch.OutOfMemoryError("pretended")
            return gradient

    model = DistributedDataParallel(net)
    for step in range(4):
        model.zero_grad()
        inputs = torch.randn(4, 8, generator=generator(step), requires_grad=True)
        try:
            model(Failing.apply(inputs)).square().mean().backward()
        except torch.OutOfMemoryError:
            see("failed")
        dist.barrier()  # the other rank gets here only if this one's buckets were sent
        see(net.last.weight.grad)


dist.init_process_group("gloo")
results = {}
for name in sys.argv[1:]:
    torch.manual_seed(0)
    seen = []
    results[name] = (globals()[name](type(name, (Net,), {})()), seen)
torch.save(results, f"seen-{dist.get_rank()}.pt")
dist.barrier()
dist.destroy_process_group()
