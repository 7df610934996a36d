"""Usage: export_resnet.py FILE. Saves timm's pretrained ResNet-18 with torch.export."""

import sys

import timm
import torch
from torch.export import Dim

model = timm.create_model("resnet18.a1_in1k", pretrained=True).train()
sizes = dict.fromkeys((0, 2, 3), Dim.DYNAMIC)
program = torch.export.export(model, (torch.randn(2, 3, 224, 224),), dynamic_shapes=[sizes])
torch.export.save(program, sys.argv[1])
