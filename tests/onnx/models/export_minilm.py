"""Usage: export_minilm.py FILE. Saves all-MiniLM-L6-v2 with torch.export."""

import sys

import torch
from torch.export import Dim
from transformers import AutoModel

model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").train()
example = {name: torch.ones(2, 16, dtype=torch.long) for name in ("input_ids", "attention_mask")}
sizes = {0: Dim("batch"), 1: Dim("length", max=model.config.max_position_embeddings)}
program = torch.export.export(model, (), example, dynamic_shapes=dict.fromkeys(example, sizes))
torch.export.save(program, sys.argv[1])
