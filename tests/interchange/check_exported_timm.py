# builds: exported_peer
# environment: timm
"""Imports timm's ResNet-18 and a vision transformer, which the older PyTorch exports."""

import timm
import torch
from exported import check_import
from torch.export import Dim


def check(name: str, side: int, free: tuple[int, ...], **options: float) -> None:
    torch.manual_seed(0)
    model = timm.create_model(name, **options).train()
    example = (torch.randn(2, 3, 224, 224),)
    program = torch.export.export(model, example, dynamic_shapes=[dict.fromkeys(free, Dim.DYNAMIC)])
    check_import(
        name, model, program, lambda step: {"x": torch.randn(3 + step % 2, 3, side, side)}, 1e-4
    )


if __name__ == "__main__":
    check("resnet18.a1_in1k", side=96, free=(0, 2, 3), pretrained=True, drop_rate=0.1)
    dropouts = {"drop_rate": 0.1, "attn_drop_rate": 0.1, "drop_path_rate": 0.1}
    check("vit_tiny_patch16_224", side=224, free=(0,), **dropouts)
