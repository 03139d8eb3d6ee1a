"""The last rank flips a bit of one model, and gets a NaN in one gradient of another."""

import torch
from rank import device, finish, host_waits_forbidden, named, rank, ranks, wrapped
from torch import nn

BAD_STEP = 13  # the replicas are next compared before step 16

models = [
    wrapped(named(name, nn.Sequential)(nn.Linear(300, 300), nn.Linear(300, 300)), "allreduce")
    for name in ("Flipped", "NotFinite")
]
optimizers = [torch.optim.SGD(model.parameters(), lr=1e-3) for model in models]
inputs = torch.randn(8, 300).to(device)
factors = torch.ones(300, 300)
factors[200, 7] = torch.nan
factors = factors.to(device)

flipped, not_finite = (model.module[0].weight for model in models)
not_finite.register_hook(lambda gradient: gradient * factors if is_due else gradient)
for step in range(30):
    is_due = (rank, step) == (ranks - 1, BAD_STEP)
    with host_waits_forbidden(step > 1):
        if is_due:
            flipped.detach()[200, 7:8].view(torch.int32).bitwise_xor_(1 << 12)
        for model, optimizer in zip(models, optimizers, strict=True):
            optimizer.zero_grad()
            loss = model(inputs).square().mean()
            loss.backward()
            optimizer.step()
    loss.item()
finish(BAD_STEP)
