"""The Python twin of the peer's Net, plain and in Lightning."""

import argparse
from pathlib import PurePosixPath

import lightning
import numpy as np
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.lstm = nn.LSTM(4, 6)
        self.attention = nn.MultiheadAttention(6, 2)
        self.norm = nn.LayerNorm(6)
        self.embed = nn.Embedding(5, 6)
        self.unembed = nn.Linear(6, 5, bias=False)
        self.unembed.weight = self.embed.weight
        self.mask = nn.Buffer(torch.ones(4, 4, dtype=torch.bool).triu(1))

    def forward(self, images):
        x = self.lstm(self.body(images).flatten(2).permute(2, 0, 1))[0]
        return self.unembed(self.norm(self.attention(x, x, x)[0]).mean(0))


def trained_net(images):
    """A Net in which every tensor has left its initial value, and its optimizer."""
    net = Net()
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        net(images).square().mean().backward()
        optimizer.step()
    net.mask.logical_not_()
    return net.eval(), optimizer


class LitNet(lightning.LightningModule):
    def __init__(self, width, rate, flags, folder, weights, loss, activation):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.net = Net()

    def training_step(self, images):
        loss = self.net(images).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams.rate)
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [1])]


def lit_net():
    """With hyperparameters of classes that only Python knows."""
    flags, folder = argparse.Namespace(seed=2**70, tags={"a"}), PurePosixPath("data")
    return LitNet(6, 0.01, flags, folder, np.arange(3.0), nn.L1Loss(), nn.GELU)
