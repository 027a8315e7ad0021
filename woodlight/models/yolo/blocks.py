"""Blocks that several YOLOs share."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Activation = Callable[[], nn.Module]
Pointwise = Callable[[int, int], nn.Module]
NORM_EPS = 1e-3


class Conv(nn.Sequential):
    """Convolution, batch norm and activation."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, act: Activation = nn.SiLU
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs, eps=NORM_EPS)
        self.act = act()

    def fuse(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv, self.norm = nn.utils.fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


def leaky_conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> Conv:
    return Conv(inputs, outputs, kernel, stride, act=lambda: nn.LeakyReLU(0.1, inplace=True))


def strided(inputs: int, outputs: int) -> nn.Module:
    return Conv(inputs, outputs, 3, 2)


def space_to_depth(inputs: int, outputs: int) -> nn.Module:
    """Halve the size without dropping a pixel: SiM-YOLO's SPD-Conv, and YOLOX's Focus."""
    return nn.Sequential(nn.PixelUnshuffle(2), Conv(4 * inputs, outputs, 3))


def upsample() -> nn.Module:
    return nn.Upsample(scale_factor=2)


class Bottleneck(nn.Module):
    def __init__(self, first: nn.Module, channels: int, shortcut: bool = True) -> None:
        super().__init__()
        self.body = nn.Sequential(first, Conv(channels, channels, 3))
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.shortcut else self.body(x)


class CrossStage(nn.Module):
    """`hidden` channels go through `body`, and as many around it."""

    def __init__(
        self, inputs: int, hidden: int, outputs: int, body: Iterable[nn.Module], conv: Pointwise = Conv
    ) -> None:
        super().__init__()
        self.through = nn.Sequential(conv(inputs, hidden), *body)
        self.around = conv(inputs, hidden)
        self.mix = conv(2 * hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(torch.cat([self.through(x), self.around(x)], 1))


def c3(inputs: int, outputs: int, depth: int, shortcut: bool = True) -> nn.Module:
    half = outputs // 2
    return CrossStage(inputs, half, outputs, (Bottleneck(Conv(half, half), half, shortcut) for _ in range(depth)))


class Aggregation(nn.Module):
    """Split in two, chain `steps` on one half, and mix every result: C2f, ELAN and GELAN."""

    def __init__(self, inputs: int, outputs: int, steps: Sequence[nn.Module], conv: Pointwise = Conv) -> None:
        super().__init__()
        self.split = conv(inputs, outputs)
        self.steps = nn.ModuleList(steps)
        self.mix = conv((2 + len(steps)) * outputs // 2, outputs)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.split(x)]
        x = parts[0].chunk(2, 1)[1].contiguous(memory_format=torch.channels_last)
        for step in self.steps:
            x = step(x)
            parts.append(x)
        return self.mix(torch.cat(parts, 1))


class PyramidPooling(nn.Module):
    """Maxima over 5, 9 and 13 cells, as three pools of 5 in a row."""

    def __init__(self, channels: int, conv: Pointwise = Conv, reduce: bool = True) -> None:
        super().__init__()
        self.reduce = conv(channels, channels // 2) if reduce else nn.Identity()
        self.mix = conv(channels * (2 if reduce else 4), channels)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.reduce(x)]
        for _ in range(3):
            parts.append(F.max_pool2d(parts[-1], 5, 1, 2))
        return self.mix(torch.cat(parts, 1))


class Backbone(nn.ModuleList):
    """Stages in a row, whose outputs are the feature maps."""

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in self:
            x = stage(x)
            maps.append(x)
        return maps


class Concat(nn.Module):
    def __init__(self, lateral: nn.Module | None = None) -> None:
        super().__init__()
        self.lateral = lateral or nn.Identity()

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return torch.cat([x, self.lateral(skip)], 1)


class Merge(nn.Module):
    """Bring a map to another's size, join the two, and mix them."""

    def __init__(self, resample: nn.Module, mix: nn.Module, join: nn.Module | None = None) -> None:
        super().__init__()
        self.resample, self.join, self.mix = resample, join or Concat(), mix

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.mix(self.join(self.resample(x), skip))


class PathAggregation(nn.Module):
    """The neck: a top-down path, then a bottom-up one. Each merge is named by the stride that it makes."""

    def __init__(self, down16: Merge, down8: Merge, up16: Merge, up32: Merge) -> None:
        super().__init__()
        self.down16, self.down8, self.up16, self.up32 = down16, down8, up16, up32

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        fine, middle, coarse = maps
        middle = self.down16(coarse, middle)
        fine = self.down8(middle, fine)
        middle = self.up16(fine, middle)
        return [fine, middle, self.up32(middle, coarse)]


def csp_neck(width: int, depth: int) -> PathAggregation:
    """YOLOv5's and YOLOX's neck, on maps of 4, 8 and 8 times `width` channels."""
    w = width
    return PathAggregation(
        Merge(upsample(), nn.Sequential(c3(16 * w, 8 * w, depth, False), Conv(8 * w, 4 * w))),
        Merge(upsample(), c3(8 * w, 4 * w, depth, False)),
        Merge(strided(4 * w, 4 * w), c3(8 * w, 8 * w, depth, False)),
        Merge(strided(8 * w, 8 * w), c3(16 * w, 16 * w, depth, False)),
    )


def csp_backbone(stem: nn.Module, width: int, depths: Sequence[int], last: Sequence[nn.Module]) -> Backbone:
    """YOLOv5's and YOLOX's backbone, with the neck's first reduction at its end."""
    w = width
    stages = [nn.Sequential(strided(w << i, 2 * w << i), c3(2 * w << i, 2 * w << i, n)) for i, n in enumerate(depths)]
    return Backbone(
        [nn.Sequential(stem, *stages[:2]), stages[2], nn.Sequential(strided(8 * w, 16 * w), *last, Conv(16 * w, 8 * w))]
    )
