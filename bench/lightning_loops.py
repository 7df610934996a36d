"""Lightning with its defaults, and at its fastest."""

from collections.abc import Iterator

import lightning
import torch
from python_job import Job
from torch import Tensor


class Model(lightning.LightningModule):
    def __init__(self, job: Job, fastest: bool) -> None:
        super().__init__()
        self.job = job
        self.network = job.network
        self.fastest = fastest

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        self.job.tick()
        loss = self.network(*batch)
        if not self.fastest:
            self.log("train_loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        fused = True if self.fastest else None
        return torch.optim.Adam(self.parameters(), self.job.learning_rate, fused=fused)


class WholeBatches:
    """One gather a batch, with no DataLoader."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def __len__(self) -> int:
        return -(-len(self.job.order) // self.job.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        job = self.job
        for rows in job.order.next_epoch().split(job.batch_size):
            yield job.x.index_select(0, rows), job.y.index_select(0, rows)


def train_in_lightning(job: Job, fastest: bool) -> None:
    trainer = lightning.Trainer(
        accelerator="cpu", barebones=fastest, devices=job.devices, max_steps=job.total_steps
    )
    trainer.fit(Model(job, fastest), WholeBatches(job) if fastest else job.loader())
