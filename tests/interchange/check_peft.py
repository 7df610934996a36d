# builds: lora_peer
# environment: transformers
"""Moves LoRA adapters to and from PEFT, for imported models, and compares the outputs."""

import copy
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from peer import ROOT
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from torch import Tensor, nn

PEER = ROOT / "build/dev/tests/interchange/lora_peer"
TOLERANCE = 1e-5


class Encoder(nn.Module):
    """With PyTorch's own attention, a batch norm, and a layer whose name ends another's."""

    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.norm = nn.BatchNorm1d(5)
        self.block = nn.ModuleDict({"fc": nn.Linear(16, 16)})
        self.fc = nn.Linear(16, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x, x, x)[0]
        return self.fc(self.block.fc(self.norm(x)).tanh())


def correct_attention(model: nn.Module) -> None:
    """PEFT 0.18 adds the adapter of a MultiheadAttention's out_proj twice."""
    for module in model.modules():
        if isinstance(module, nn.MultiheadAttention):
            module.out_proj.scale_layer(0.5)


class Comparison:
    def __init__(self, base: nn.Module, inputs: Tensor, folder: str) -> None:
        self.base, self.inputs, self.folder = base, inputs, Path(folder)
        self.adapter = self.folder / "adapter"
        torch.export.save(torch.export.export(base.train(), (inputs,)), self.folder / "model.pt2")
        np.save(self.folder / "inputs.npy", inputs.numpy())

    def outputs(self, model: nn.Module) -> Tensor:
        result = model.eval()(self.inputs)
        return result if isinstance(result, Tensor) else result.logits

    def run_peer(self, *arguments: object) -> str:
        return subprocess.check_output([PEER, *map(str, arguments)], cwd=self.folder, text=True)

    def compare(self, title: str, model: nn.Module, said: str, tied: bool) -> None:
        correct_attention(model)
        expected, ours = self.outputs(model), load_file(self.folder / "outputs.safetensors")
        assert "is tied" in said if tied else "merged" in ours, said
        largest = max((each - expected).abs().max().item() for each in ours.values())
        change = (self.outputs(self.base) - expected).abs().max().item()
        print(f"{type(self.base).__name__}, {title}: differs by {largest:.1e} of {change:.1e}")
        assert largest < TOLERANCE < change / 1000
        shutil.rmtree(self.adapter)

    def to_peft(self, *ranks_and_patterns: object, tied: bool = False) -> None:
        said = self.run_peer("save", *ranks_and_patterns)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = PeftModel.from_pretrained(copy.deepcopy(self.base), self.adapter)
        assert not [each for each in caught if "missing" in str(each.message)], caught[0].message
        self.compare(f"to PEFT {ranks_and_patterns}", model, said, tied)

    def from_peft(self, tied: bool = False, safe: bool = True, **options: Any) -> None:
        model = get_peft_model(copy.deepcopy(self.base), LoraConfig(**options))
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.detach().add_(torch.randn_like(parameter), alpha=0.05)
        model.save_pretrained(self.adapter, safe_serialization=safe)
        self.compare(f"from PEFT {options}", model, self.run_peer("load"), tied)


def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    tokens = torch.randint(50, (2, 7))
    common = {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0, "use_cache": False}
    gpt2 = transformers.GPT2Config(n_embd=16, n_head=2, n_layer=2, n_positions=8, **common)
    llama = transformers.LlamaConfig(
        hidden_size=16, intermediate_size=24, num_attention_heads=2, num_hidden_layers=2, **common
    )
    with tempfile.TemporaryDirectory() as folder:
        check = Comparison(transformers.GPT2LMHeadModel(gpt2), tokens, folder)
        check.to_peft(4, "*.c_attn")
        check.to_peft(2, "transformer", 3, "lm_head", 0, "*.c_fc.bias,*.ln_f", tied=True)
        check.from_peft(target_modules="all-linear", lora_alpha=16, lora_dropout=0.1)
        check.from_peft(target_modules=["c_proj", "lm_head"], use_rslora=True, tied=True)
        check.from_peft(target_modules=["c_attn"], modules_to_save=["ln_f"], bias="all")

        check = Comparison(transformers.LlamaForCausalLM(llama), tokens, folder)
        check.to_peft(4, "*.q_proj,*.v_proj", 2, "*.mlp", 0, "lm_head")
        check.from_peft(modules_to_save=["lm_head"], safe=False)
        patterns = {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {"1.self_attn.q_proj": 30}}
        check.from_peft(**patterns)

        check = Comparison(Encoder(), torch.randn(4, 5, 16), folder)
        check.to_peft(2, "attention,fc")
        check.from_peft(target_modules=["attention", "fc"], bias="all")
    print("PEFT and Fulgur give the same outputs with each other's adapters, merged or not.")


if __name__ == "__main__":
    main()
