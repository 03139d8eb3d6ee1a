"""Trains without DDP, doing what ddpd's patches could disturb. It prints what must not change."""

import hashlib
import io
import pickle
import time
import warnings

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

warnings.simplefilter("error", UserWarning)
dist.init_process_group("gloo")
torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(x)

    def parameters(self):
        return [self.layer.weight, self.layer.bias]


class TakesModel(torch.optim.SGD):
    def step(self, model):
        assert isinstance(model, Net)
        return super().step()


class Buckets:
    batch_size = 4

    def __iter__(self):
        return iter([[0, 1, 2, 3], [4, 5]] * 5)

    def __len__(self):
        raise NotImplementedError


model = Net()
optimizer = TakesModel(model.parameters(), lr=0.1)
loader = DataLoader(TensorDataset(torch.randn(6, 4)), batch_sampler=Buckets())
for (x,) in loader:
    gradients = torch.autograd.grad(model(x).square().mean(), model.parameters())
    for parameter, gradient in zip(model.parameters(), gradients, strict=True):
        dist.all_reduce(gradient)
        parameter.grad = gradient
    optimizer.step(model)
    model.eval()(x)  # an evaluation without no_grad()
    model.train()
    time.sleep(0.1)

torch.export.export(model, (torch.ones(2, 4),), strict=True)


@torch.compile(backend="eager")
def total_of(batches):
    return sum(x.sum() for (x,) in batches)


total_of(DataLoader(TensorDataset(torch.ones(2, 4))))
torch.save((model, optimizer, loader), saved := io.BytesIO())
assert b"ddpd" not in saved.getvalue()
weights = pickle.dumps([parameter.tolist() for parameter in model.parameters()])
if dist.get_rank() == 0:
    print(hashlib.sha256(weights).hexdigest(), torch._dynamo.utils.counters["stats"])
dist.destroy_process_group()
