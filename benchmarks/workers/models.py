"""The models that the benchmarks train."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn


@dataclass
class Workload:
    model: Callable[[], nn.Module]
    batch: tuple[int, ...]
    bucket_cap_mb: float | None = None


def transformer() -> nn.Module:
    return nn.Sequential(
        *(nn.TransformerEncoderLayer(384, 6, 1536, batch_first=True) for _ in range(6))
    )


def cnn() -> nn.Module:
    layers: list[nn.Module] = []
    channels = 3
    for width in (64, 128, 256, 512, 512):
        for stride in (2, 1):
            convolution = nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
            channels = width
    return nn.Sequential(*layers)


def linear_layers(count: int, width: int) -> Callable[[], nn.Module]:
    return lambda: nn.Sequential(*(nn.Linear(width, width) for _ in range(count)))


WORKLOADS = {
    "Transformer": Workload(transformer, (2, 64, 384)),
    "Transformer, 16 tokens": Workload(transformer, (2, 16, 384)),
    "CNN": Workload(cnn, (8, 3, 32, 32)),
    "large": Workload(linear_layers(4, 2048), (32, 2048)),
    "small": Workload(linear_layers(32, 256), (16, 256), bucket_cap_mb=0.25),
}
