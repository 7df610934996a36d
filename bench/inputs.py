"""Writes the data, probe set and first weights that all contenders of a workload read."""

import gzip
import sys
from pathlib import Path

import networks
import torch
from plan import Workload
from tensor_file import write_tensor
from torch import Tensor

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def random_rows(rows: int, features: int, classes: int) -> tuple[Tensor, Tensor]:
    """The labels can be learnt, so that the final loss tells how much training was done."""
    x = torch.randn(rows, features)
    return x, (x @ torch.randn(features, classes)).argmax(1)


def random_text(rows: int) -> tuple[Tensor, Tensor]:
    """Each token is the one before it plus 1 to 4."""
    strides = torch.randint(1, 5, (rows, networks.CONTEXT + 1))
    tokens = (
        torch.randint(networks.VOCABULARY, (rows, 1)) + strides.cumsum(1)
    ) % networks.VOCABULARY
    return tokens[:, :-1], tokens[:, 1:]


def idx_values(folder: Path, name: str) -> Tensor:
    if (folder / name).exists():
        content = (folder / name).read_bytes()
    elif (folder / f"{name}.gz").exists():
        content = gzip.decompress((folder / f"{name}.gz").read_bytes())
    else:
        sys.exit(f"{folder} has no {name}; install dataset-fashion-mnist, or pass --fashion-mnist")
    return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=4 + 4 * content[3])


def fashion_mnist(folder: Path, rows: int, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The training set, followed by as much of the test set as `rows` asks for."""
    images, labels = (
        torch.cat([idx_values(folder, f"{split}-{kind}-ubyte") for split in ("train", "t10k")])
        for kind in ("images-idx3", "labels-idx1")
    )
    return images.view(-1, *shape)[:rows] / 255, labels[:rows].long()


def write_inputs(workload: Workload, folder: Path, fashion_folder: Path) -> float:
    """Returns the loss on the probe set before any training."""
    torch.manual_seed(0)
    rows = workload.rows + (16 if workload.name == "gpt" else 512)
    x, y = {
        "trivial": lambda: random_rows(rows, 4, 2),
        "tiny": lambda: random_rows(rows, 32, 10),
        "mlp": lambda: fashion_mnist(fashion_folder, rows, (784,)),
        "cnn": lambda: fashion_mnist(fashion_folder, rows, (1, 28, 28)),
        "gpt": lambda: random_text(rows),
    }[workload.name]()
    for name, column in (("x", x), ("y", y)):
        write_tensor(folder / name, column[: workload.rows])
        write_tensor(folder / f"probe_{name}", column[workload.rows :])
    network = networks.make_network(workload.name)
    write_tensor(folder / "weights", torch.nn.utils.parameters_to_vector(network.parameters()))
    return float(network(x[workload.rows :], y[workload.rows :]).detach())
