# builds: exported_peer
# environment: transformers
"""Imports language models from the Hugging Face hub, exported as docs/importing.md shows."""

from typing import Any

import torch
from exported import Inputs, check_import
from torch.export import Dim
from transformers import AutoModel, AutoModelForCausalLM


def text(batch: int, length: int) -> Inputs:
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, length // 2 :] = 0
    return {"input_ids": torch.randint(1000, 20000, (batch, length)), "attention_mask": mask}


def check(name: str, kind: Any, **options: Any) -> None:
    model = kind.from_pretrained(name, dtype=torch.float32, **options).train()
    example = text(2, 16)
    sizes = {0: Dim("batch"), 1: Dim("length", max=model.config.max_position_embeddings)}
    program = torch.export.export(model, (), example, dynamic_shapes=dict.fromkeys(example, sizes))
    check_import(name, model, program, lambda step: text(*[(3, 11), (1, 23)][step % 2]), 1e-4)


if __name__ == "__main__":
    check("distilbert/distilgpt2", AutoModelForCausalLM, use_cache=False)
    check("sentence-transformers/all-MiniLM-L6-v2", AutoModel)
    check("HuggingFaceTB/SmolLM2-135M", AutoModelForCausalLM, use_cache=False)
