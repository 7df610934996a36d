"""Tensors in files that tensor_file.h reads too."""

import os
from pathlib import Path

import numpy as np
import torch


def write_tensor(path: Path, tensor: torch.Tensor) -> None:
    with path.open("wb") as file:
        np.array([tensor.is_floating_point(), tensor.dim(), *tensor.shape], np.int64).tofile(file)
        tensor.detach().contiguous().numpy().tofile(file)
        # Or the disk would be busy with this during the first measurements.
        os.fsync(file)


def read_tensor(path: Path) -> torch.Tensor:
    with path.open("rb") as file:
        is_float, axes = np.fromfile(file, np.int64, 2)
        shape = np.fromfile(file, np.int64, axes).tolist()
        # PyTorch's allocator, as in C++: NumPy's would ask for huge pages.
        tensor = torch.empty(shape, dtype=torch.float32 if is_float else torch.int64)
        file.readinto(tensor.numpy())
    return tensor
