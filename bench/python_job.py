"""What the Python loops share: their job and its timer."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from networks import make_network
from tensor_file import read_tensor
from torch.utils.data import DataLoader, TensorDataset


class GivenOrder:
    """Stands in for RandomSampler, with an order that was shuffled beforehand."""

    def __init__(self, order: torch.Tensor) -> None:
        self.order = order
        self.epoch = 0

    def __len__(self) -> int:
        return len(self.order[0])

    def __iter__(self) -> Iterator[int]:
        yield from self.next_epoch().tolist()

    def next_epoch(self) -> torch.Tensor:
        self.epoch += 1
        return self.order[self.epoch - 1]


class Job:
    def __init__(self, request: dict[str, Any]) -> None:
        data = Path(request["data"])
        self.x, self.y = read_tensor(data / "x"), read_tensor(data / "y")
        self.order = GivenOrder(read_tensor(data / "order"))
        self.batch_size: int = request["batch_size"]
        self.devices: int = request["devices"]
        self.learning_rate: float = request["learning_rate"]
        self.warm_up_steps: int = request["warm_up_steps"]
        self.total_steps: int = request["total_steps"]
        self.steps = 0
        self.moments: dict[str, float] = {}

        self.network = make_network(request["workload"])
        parameters = list(self.network.parameters())
        weights = read_tensor(data / "weights").split([each.numel() for each in parameters])
        for parameter, values in zip(parameters, weights, strict=True):
            parameter.detach().copy_(values.view_as(parameter))
        if request["channels_last"]:
            self.network.to(memory_format=torch.channels_last)

    def loader(self) -> DataLoader:
        return DataLoader(TensorDataset(self.x, self.y), self.batch_size, sampler=self.order)

    def tick(self) -> None:
        """Called as a step begins, like StepTimer::tick."""
        if self.steps == 1:
            self.moments["second_step_at"] = time.monotonic()
        if self.steps == self.warm_up_steps:
            now = self.moments["warm_at"] = time.monotonic()
            step = (now - self.moments.get("second_step_at", now)) / max(self.steps - 1, 1)
            Path("warm").write_text(f"{step}\n")
        self.steps += 1
        if self.steps == self.total_steps:
            self.moments["last_step_at"] = time.monotonic()
