"""Lightning with PEFT, on the job of lora/main.cpp."""

import lightning
import torch
from peft import PeftModel
from python_job import Job
from torch import Tensor
from torch.utils.data import DataLoader
from torch_job import read_tensor
from transformers import AutoModelForCausalLM


class LanguageModel(lightning.LightningModule):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job
        self.fastest = job.loop == "lightning-fastest"
        base = AutoModelForCausalLM.from_pretrained(
            "distilbert/distilgpt2", dtype=torch.float32, use_cache=False
        )
        self.net = PeftModel.from_pretrained(base, job.data / "adapter", is_trainable=True).train()

    def loss(self, rows: Tensor) -> Tensor:
        logits = self.net(input_ids=rows[:, :-1]).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())

    def training_step(self, batch: Tensor) -> Tensor:
        self.job.tick()
        torch.default_generator.manual_seed(self.global_step)
        loss = self.loss(batch)
        if not self.fastest:
            self.log("train_loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trainable = [each for each in self.parameters() if each.requires_grad]
        return torch.optim.AdamW(trainable, self.job.learning_rate, fused=self.fastest or None)


def main() -> None:
    job = Job()
    model = LanguageModel(job)
    rows = read_tensor(job.data / "train")
    batches = rows.split(job.batch_size) if model.fastest else DataLoader(rows, job.batch_size)
    trainer = lightning.Trainer(
        accelerator="cpu", barebones=model.fastest, max_steps=job.total_steps
    )
    trainer.fit(model, iter(batches) if model.fastest else batches)
    job.end_training()
    with torch.no_grad():
        job.write_result(model.eval().loss(read_tensor(job.data / "probe")).item())


if __name__ == "__main__":
    main()
