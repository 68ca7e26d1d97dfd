"""Models that read a row's inputs as a sequence, as much intrusion-detection work does."""

from itertools import pairwise
from math import ceil

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from testbed.models.base import Regularised


class CNN1D(Regularised, name="cnn1d"):
    """Convolutions of width 3 along the inputs, each pooled by 2, then a fully connected layer."""

    channels: list[PositiveInt] = Field(default=[16, 32], min_length=1)
    """Of each convolution."""
    hidden: PositiveInt = 64
    """The width of the fully connected layer."""

    def build(self, inputs: int, classes: int) -> nn.Module:
        length = ceil(inputs / 2 ** len(self.channels))
        return nn.Sequential(
            _convolutions(self.channels, pool=2, batch_norm=self.batch_norm),
            nn.Flatten(),
            *(nn.Linear(length * self.channels[-1], self.hidden), nn.ReLU()),
            nn.Dropout(self.dropout),
            nn.Linear(self.hidden, classes),
        )


class CNNBiLSTM(Regularised, name="cnn_bilstm"):
    """Two convolutions, a bidirectional LSTM and two fully connected layers.

    It has about 500,000 parameters on any data. The compression write-up gives that size and the
    kinds of layer; their widths are ours.
    """

    def build(self, inputs: int, classes: int) -> nn.Module:
        module = nn.Sequential(
            _convolutions([64, 128], pool=3, batch_norm=self.batch_norm),
            _BothWays(128, 128),
            *(nn.Linear(256, 544), nn.ReLU(), nn.Dropout(self.dropout)),
            *(nn.Linear(544, 128), nn.ReLU()),
            nn.Linear(128, classes),
        )
        # Under torch's default the signal fades over so many layers, and SGD barely starts.
        for layer in module[:-1].modules():
            if isinstance(layer, nn.Conv1d | nn.Linear):
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
        return module


class _BothWays(nn.Module):
    """The final states of an LSTM that runs along the sequence, and of one that runs back."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(channels, width, bidirectional=True)

    def forward(self, signal: Tensor) -> Tensor:
        _, (final, _) = self.lstm(signal.permute(2, 0, 1))
        return torch.cat(final.unbind(), dim=1)


def _convolutions(channels: list[int], pool: int, batch_norm: bool) -> nn.Module:
    layers: list[nn.Module] = [nn.Unflatten(1, (1, -1))]
    for into, out in pairwise([1, *channels]):
        norm = nn.BatchNorm1d(out) if batch_norm else nn.Identity()
        layers += [nn.Conv1d(into, out, 3, padding=1), norm]
        layers += [nn.MaxPool1d(pool, ceil_mode=True), nn.ReLU()]
    return nn.Sequential(*layers)
