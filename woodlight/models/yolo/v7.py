"""YOLOv7-tiny: ELAN blocks, and optimal transport among the anchors that fit."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from woodlight.models import overlap
from woodlight.models.assignment import Assigned, sim_ota
from woodlight.models.detector import Targets
from woodlight.models.yolo.anchors import AnchorHead, AnchorYolo
from woodlight.models.yolo.blocks import (
    Aggregation,
    Backbone,
    Concat,
    CrossStage,
    Merge,
    PathAggregation,
    PyramidPooling,
    upsample,
)
from woodlight.models.yolo.blocks import leaky_conv as conv
from woodlight.models.yolo.grid import Grid


def elan(inputs: int, outputs: int) -> nn.Module:
    return Aggregation(inputs, outputs, [conv(outputs // 2, outputs // 2, 3) for _ in range(2)], conv)


class ImplicitHead(AnchorHead):
    """A 3×3 convolution per level, then the prediction between a learned offset and a learned factor."""

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__([2 * inputs for inputs in channels], classes)
        self.widen = nn.ModuleList(conv(inputs, 2 * inputs, 3) for inputs in channels)
        self.offsets = nn.ParameterList(0.02 * torch.randn(2 * inputs, 1, 1) for inputs in channels)
        self.factors = nn.ParameterList(1 + 0.02 * torch.randn(3 * (5 + classes), 1, 1) for _ in channels)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        shifted = [widen(x) + offset for x, widen, offset in zip(maps, self.widen, self.offsets, strict=True)]
        return [raw * factor for raw, factor in zip(super().forward(shifted), self.factors, strict=True)]

    def assign(self, raw: Tensor, grid: Grid, targets: Targets) -> Assigned:
        boxes, scores = self.decode(raw, grid)
        pool = (self.claims(grid, targets) & targets.real[..., None]).any(1, keepdim=True)
        return sim_ota(overlap.iou(targets.boxes[:, :, None], boxes[:, None]), scores, pool, targets)

    def counted(self, assigned: Assigned, grid: Grid, targets: Targets) -> Tensor:
        """All anchors that fit a box, so that a positive weighs as much against objectness as it does in YOLOv5.

        On small defects, optimal transport keeps a tenth of them. A mean over those few would drown out objectness,
        which is a mean over all cells.
        """
        return (self.claims(grid, targets) & targets.real[..., None]).any(1)


class YoloV7(AnchorYolo):
    recipe = 2

    def __init__(self, classes: int) -> None:
        super().__init__()

        def stage(outputs: int) -> nn.Module:
            return nn.Sequential(nn.MaxPool2d(2), elan(outputs // 2, outputs))

        def top_down(channels: int) -> Merge:
            resample = nn.Sequential(conv(2 * channels, channels), upsample())
            return Merge(resample, elan(2 * channels, channels), Concat(conv(2 * channels, channels)))

        def bottom_up(channels: int) -> Merge:
            return Merge(conv(channels // 2, channels, 3, 2), elan(2 * channels, channels))

        pooling = CrossStage(512, 256, 256, [PyramidPooling(256, conv, reduce=False)], conv)
        fine = nn.Sequential(conv(3, 32, 3, 2), conv(32, 64, 3, 2), elan(64, 64), stage(128))
        self.backbone = Backbone([fine, stage(256), nn.Sequential(stage(512), pooling)])
        self.neck = PathAggregation(top_down(128), top_down(64), bottom_up(128), bottom_up(256))
        self.head = ImplicitHead([64, 128, 256], classes)
