"""Learns scikit-learn's 8x8 handwritten digits with DDP. It knows nothing of ddpd."""

import argparse

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

HELD_OUT = 600


class Classifier(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    epochs = parser.parse_args().epochs

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    pixels, classes = load_digits(return_X_y=True)
    order = torch.randperm(len(classes))
    images = torch.tensor(pixels / 16, dtype=torch.float32)[order]
    labels = torch.tensor(classes)[order]
    training = TensorDataset(images[HELD_OUT:], labels[HELD_OUT:])
    sampler: DistributedSampler[int] = DistributedSampler(training)
    batches = DataLoader(training, batch_size=32, sampler=sampler)

    model = DistributedDataParallel(Classifier())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for epoch in range(1, epochs + 1):
        sampler.set_epoch(epoch)
        for x, y in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        schedule.step()
        if dist.get_rank() == 0 and (epoch % 5 == 0 or epoch == epochs):
            with torch.no_grad():
                correct = model(images[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]
            print(f"epoch {epoch}: held-out accuracy {correct.float().mean():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
