"""Trains one case in Lightning. main.cpp is the same in Fulgur."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lightning
import torch
from cases import Case
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset


def make_loader(rows: int) -> DataLoader:
    x = torch.randn(rows, 6)
    y = (x[:, :3] + torch.randn(rows, 3)).argmax(1)
    # Without a generator of its own, each pass would draw from the one that dropout uses.
    return DataLoader(TensorDataset(x, y), batch_size=8, generator=torch.Generator())


class Model(lightning.LightningModule):
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.case = case
        self.automatic_optimization = not case.manual
        self.body = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Dropout(case.dropout))
        if case.batch_norm:
            self.body.append(nn.BatchNorm1d(16))
        self.head = nn.Linear(16, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        self.last_batch_idx = batch_idx
        x, y = batch
        if self.case.manual:
            for index, optimizer in enumerate(self.optimizers()):
                with self.toggled_optimizer(optimizer):
                    loss = cross_entropy(self(x), y)
                    self.log(f"loss_{index}", loss)
                    self.manual_backward(loss)
                    optimizer.step()
                    optimizer.zero_grad()
        else:
            loss = cross_entropy(self(x), y)
        self.log("train_loss", loss, on_epoch=True)
        self.log("lr", self.trainer.optimizers[0].param_groups[0]["lr"])
        return loss

    def evaluate(self, stage: str, batch: list[Tensor]) -> None:
        x, y = batch
        logits = self(x)
        self.log(f"{stage}_loss", cross_entropy(logits, y))
        self.log(f"{stage}_right", logits.argmax(1).eq(y).sum().float(), reduce_fx="sum")
        self.log(f"{stage}_top_logit", logits.max(), reduce_fx="max")

    def validation_step(self, batch: list[Tensor], _: int, dataloader_idx: int = 0) -> None:
        self.evaluate("val", batch)

    def test_step(self, batch: list[Tensor]) -> None:
        self.evaluate("test", batch)

    def predict_step(self, batch: list[Tensor]) -> Tensor:
        return self(batch[0])

    def make_optimizer(self, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
        case = self.case
        if case.optimizer == "sgd":
            return torch.optim.SGD(parameters, case.lr, case.momentum, 0, case.weight_decay)
        kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[case.optimizer]
        return kind(parameters, case.lr, weight_decay=case.weight_decay)

    def configure_optimizers(self) -> Any:
        if self.case.manual:
            return [self.make_optimizer(part.parameters()) for part in (self.body, self.head)]
        optimizer = self.make_optimizer(self.parameters())
        if not self.case.step_lr_interval:
            return optimizer
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, self.case.step_lr_size, gamma=0.5)
        return [optimizer], [{"scheduler": schedule, "interval": self.case.step_lr_interval}]


def make_trainer(case: Case, folder: Path) -> lightning.Trainer:
    patience = case.early_stopping_patience
    return lightning.Trainer(
        accelerator="cpu",
        accumulate_grad_batches=case.accumulate_grad_batches,
        callbacks=[EarlyStopping("val_loss", patience=patience)] if patience else [],
        # None makes val_check_interval count across epochs, as Fulgur's always does.
        check_val_every_n_epoch=None if case.val_check_interval else case.check_val_every_n_epoch,
        default_root_dir=folder,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        gradient_clip_algorithm=case.gradient_clip_algorithm,
        gradient_clip_val=case.gradient_clip_val,
        limit_train_batches=case.limit_train_fraction,
        limit_val_batches=case.limit_val_batches if case.val_loaders else 0,
        log_every_n_steps=case.log_every_n_steps,
        logger=CSVLogger(folder),
        max_epochs=case.max_epochs,
        max_steps=case.max_steps or -1,
        val_check_interval=case.val_check_interval,
    )


def train(case: Case, folder: Path) -> dict[str, Any]:
    torch.manual_seed(7)
    train_loader = make_loader(case.train_rows)
    validation = [make_loader(21 + 6 * index) for index in range(case.val_loaders)]
    test = make_loader(19)
    model = Model(case)
    trainer = make_trainer(case, folder)

    trainer.fit(model, train_loader, validation or None)
    result = {
        "run_dir": trainer.logger.log_dir,
        "global_step": trainer.global_step,
        "epochs": trainer.current_epoch,
        "stopped_inside_epoch": model.last_batch_idx + 1 < trainer.num_training_batches,
        "metrics": {name: value.item() for name, value in trainer.callback_metrics.items()},
        "predictions": [],
    }
    if case.test_and_predict:
        result["metrics"] |= trainer.test(model, test, verbose=False)[0]
        result["predictions"] = [part.flatten().tolist() for part in trainer.predict(model, test)]
    weights = model.state_dict().items()
    return result | {"weights": {name: value.flatten().tolist() for name, value in weights}}
