"""Torsos as users write them, sound and not."""

import math

import numpy as np
import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.first = nn.Linear(math.prod(shape), 13)
        self.block = nn.Sequential(nn.LayerNorm(13), nn.Linear(13, 21), nn.GELU(), nn.Linear(21, 13, bias=False))
        self.gate = nn.Parameter(torch.tensor(0.5))
        self.squash = nn.SiLU(inplace=True)

    def forward(self, x):
        x = self.first(x.flatten(1))
        return self.squash(x + self.gate * self.block(x))


class Convolutional(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(shape[2], 3, 7, 6), nn.GroupNorm(1, 3), nn.Flatten(), nn.LazyLinear(5))

    def forward(self, x):
        return self.layers(x.permute(0, 3, 1, 2))


class Fourier(nn.Module):
    """It has a random buffer, a frozen parameter and one that is never used."""

    def __init__(self, shape):
        super().__init__()
        self.register_buffer("waves", torch.randn(shape[0], 7))
        self.phase = nn.Parameter(torch.rand(7), requires_grad=False)
        self.mix, self.unused = nn.Linear(7, 6), nn.Linear(2, 2)

    def forward(self, x):
        return self.mix((x @ self.waves + self.phase).sin())


class Branches(nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[0], 5)

    def forward(self, x):
        return super().forward(x if x.isfinite().all() else x.nan_to_num())


def dropout(shape):
    return nn.Sequential(nn.Linear(shape[0], 8), nn.Dropout(0.01))


def batch_norm(shape):
    return nn.Sequential(nn.Linear(shape[0], 8), nn.BatchNorm1d(8))


def batch_norm_without_buffers(shape):
    return nn.Sequential(nn.Linear(shape[0], 8), nn.BatchNorm1d(8, track_running_stats=False))


def wrong_width(shape):
    return nn.Linear(shape[0] + 1, 8)


def flat(shape):
    return nn.Sequential(nn.Linear(shape[0], 8), nn.Flatten(0))


def doubles(shape):
    return nn.Linear(shape[0], 8).double()


def no_module(shape):
    return torch.tanh


def unseeded(shape):
    layer = nn.Linear(shape[0], 8)
    layer.bias.data = torch.tensor(np.random.default_rng().normal(size=8), dtype=torch.float32)
    return layer


class Unregistered(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.waves = torch.randn(shape[0], 7)

    def forward(self, x):
        return x @ self.waves
