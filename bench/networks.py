"""The networks of networks.cpp, in PyTorch. Calling one with inputs and labels gives the loss."""

from torch import Tensor, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

VOCABULARY, CONTEXT, WIDTH, HEADS, DEPTH = 256, 128, 128, 4, 4


class Classifier(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(self.layers(x), y)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm(x)).view(-1, CONTEXT, 3 * HEADS, WIDTH // HEADS).transpose(1, 2)
        attended = scaled_dot_product_attention(*parts.chunk(3, 1), is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        blocks = [Block() for _ in range(DEPTH)]
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        logits = self.layers(self.tokens(x) + self.positions.weight)
        return cross_entropy(logits.flatten(0, 1), y.flatten())


def perceptron(inputs: int, first: int, second: int) -> Classifier:
    hidden = nn.Linear(inputs, first), nn.ReLU(), nn.Linear(first, second), nn.ReLU()
    return Classifier(*hidden, nn.Linear(second, 10))


def pooled_convolution(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]


def make_network(workload: str) -> nn.Module:
    match workload:
        case "trivial":
            return Classifier(nn.Linear(4, 2))
        case "tiny":
            return perceptron(32, 64, 64)
        case "mlp":
            return perceptron(784, 128, 256)
        case "cnn":
            head = nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)
            return Classifier(*pooled_convolution(1, 32), *pooled_convolution(32, 64), *head)
        case "gpt":
            return Gpt()
    raise ValueError(f"no workload {workload}")
