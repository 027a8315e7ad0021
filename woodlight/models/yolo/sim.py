"""SiM-YOLO's attention modules."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from woodlight.models.yolo.blocks import NORM_EPS, Conv


class _PooledNorm(nn.BatchNorm2d):
    """Batch norm of one value per image. One image has no spread, so it uses the running statistics."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.shape[0] > 1:
            return super().forward(x)
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class ChannelGate(nn.Module):
    """SMS-CAM, equations 3 to 6. With the ReLU, as printed, the gate cannot fall below 0.5."""

    def __init__(self, channels: int, relu: bool) -> None:
        super().__init__()
        act = nn.ReLU if relu else nn.Identity
        self.local = Conv(channels, channels, act=act)
        self.pooled = Conv(channels, channels, act=act)
        self.pooled.norm = _PooledNorm(channels, eps=NORM_EPS)

    def forward(self, x: Tensor) -> Tensor:
        return torch.sigmoid(self.pooled(x.mean((2, 3), keepdim=True)) + self.local(x))


class AttentionalFusion(nn.Module):
    """SiAFF, equations 7 and 8. X is the map of the same level; Y, the resampled one, is projected to match."""

    def __init__(self, resampled: int, channels: int, relu: bool) -> None:
        super().__init__()
        self.project = Conv(resampled, channels)
        self.first, self.second = ChannelGate(channels, relu), ChannelGate(channels, relu)

    def forward(self, resampled: Tensor, x: Tensor) -> Tensor:
        y = self.project(resampled)
        lead = x - y
        return y + self.second(y + self.first(x + y) * lead) * lead


class CoordinateAttention(nn.Module):
    """One gate per row and one per column, from the means along the other axis."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(8, channels // 32)
        self.squeeze = Conv(channels, hidden, act=nn.Hardswish)
        self.rows, self.columns = nn.Conv2d(hidden, channels, 1), nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        means = self.squeeze(torch.cat([x.mean(3), x.mean(2)], 2)[..., None])
        rows, columns = means[:, :, : x.shape[2]], means[:, :, x.shape[2] :]
        return x * self.rows(rows).sigmoid() * self.columns(columns).sigmoid().transpose(2, 3)


class ChannelCompression(nn.Module):
    """CCA: `compress` leaves a channel per class, each weighted from the pooled input, with a residual join."""

    def __init__(self, channels: int, classes: int, compress: nn.Module) -> None:
        super().__init__()
        self.compress = compress
        self.weigh = nn.Sequential(nn.Linear(channels, channels // 4), nn.ReLU(), nn.Linear(channels // 4, classes))
        # The class prior is added after the gate, which would otherwise scale it.
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, x: Tensor) -> Tensor:
        weights = self.weigh(x.mean((2, 3))).sigmoid()[..., None, None]
        return self.compress(x) * (1 + weights) + self.bias.to(weights.dtype)[:, None, None]
