"""The configurations that both frameworks train."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    name: str
    # Data: 96 rows make 12 batches of 8.
    train_rows: int = 96
    val_loaders: int = 1
    # Model.
    batch_norm: bool = False
    dropout: float = 0.0
    manual: bool = False  # One optimizer for the body and one for the head.
    # Optimizer.
    optimizer: str = "sgd"
    lr: float = 0.1
    momentum: float = 0.0
    weight_decay: float = 0.0
    step_lr_interval: str | None = None
    step_lr_size: int = 1
    # Trainer.
    accumulate_grad_batches: int = 1
    check_val_every_n_epoch: int = 1
    gradient_clip_algorithm: str = "norm"
    gradient_clip_val: float | None = None
    limit_train_fraction: float = 1.0
    limit_val_batches: int | None = None
    log_every_n_steps: int = 1
    max_epochs: int = 3
    max_steps: int | None = None
    val_check_interval: int | None = None
    early_stopping_patience: int | None = None
    test_and_predict: bool = False


CASES = [
    Case("sgd"),
    Case("momentum_dropout", momentum=0.9, weight_decay=0.01, dropout=0.25, log_every_n_steps=5),
    Case("adam", optimizer="adam", lr=0.01, weight_decay=0.01),
    Case(
        "adamw_step_lr_epoch",
        optimizer="adamw",
        lr=0.02,
        weight_decay=0.1,
        max_epochs=5,
        step_lr_interval="epoch",
        step_lr_size=2,
    ),
    Case(
        "adamw_step_lr_step",
        optimizer="adamw",
        lr=0.02,
        weight_decay=0.1,
        step_lr_interval="step",
        step_lr_size=7,
    ),
    Case("accumulation", accumulate_grad_batches=3, log_every_n_steps=2),
    Case("clip_norm", gradient_clip_val=0.5),
    Case("clip_value", gradient_clip_val=0.05, gradient_clip_algorithm="value"),
    Case("batch_norm_two_loaders", batch_norm=True, val_loaders=2, train_rows=101),
    Case("limits", limit_train_fraction=0.55, limit_val_batches=2, max_epochs=5, max_steps=18),
    # No validation, which only Fulgur would run at the stop.
    Case("max_steps_inside_epoch", val_loaders=0, max_steps=17),
    Case("val_every_second_epoch", check_val_every_n_epoch=2, max_epochs=5),
    Case("val_check_interval", val_check_interval=5),
    Case("early_stopping", optimizer="adam", lr=0.02, max_epochs=40, early_stopping_patience=2),
    Case("manual_two_optimizers", manual=True),
    Case("test_and_predict", batch_norm=True, dropout=0.25, test_and_predict=True),
]
