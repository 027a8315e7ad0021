"""YOLOv8, and SiM-YOLO as four switches on it."""

from typing import Literal

from torch import nn

from woodlight.models.yolo.blocks import (
    Aggregation,
    Backbone,
    Bottleneck,
    Conv,
    Merge,
    PathAggregation,
    PyramidPooling,
    space_to_depth,
    strided,
    upsample,
)
from woodlight.models.yolo.distribution import DistributionHead
from woodlight.models.yolo.grid import Yolo
from woodlight.models.yolo.sim import AttentionalFusion


def c2f(inputs: int, outputs: int, depth: int, shortcut: bool = True) -> nn.Module:
    half = outputs // 2
    return Aggregation(inputs, outputs, [Bottleneck(Conv(half, half, 3), half, shortcut) for _ in range(depth)])


class YoloV8(Yolo):
    def __init__(
        self,
        classes: int,
        scale: Literal["n", "s"] = "n",
        spd: bool = False,
        siaff: bool = False,
        siaff_relu: bool = True,
        madh: bool = False,
        mpdiou: bool = False,
    ) -> None:
        super().__init__()
        self.any_size = not (siaff or madh)  # Both pool over the whole image.
        stem = {"n": 16, "s": 32}[scale]
        fine, middle, coarse = 4 * stem, 8 * stem, 16 * stem
        halve = space_to_depth if spd else strided

        def stage(outputs: int, depth: int) -> nn.Module:
            return nn.Sequential(halve(outputs // 2, outputs), c2f(outputs, outputs, depth))

        def merge(resample: nn.Module, inputs: int, channels: int) -> Merge:
            join = AttentionalFusion(inputs, channels, siaff_relu) if siaff else None
            return Merge(resample, c2f(channels if siaff else inputs + channels, channels, 1, False), join)

        self.backbone = Backbone(
            [
                nn.Sequential(halve(3, stem), stage(2 * stem, 1), stage(fine, 2)),
                stage(middle, 2),
                nn.Sequential(stage(coarse, 1), PyramidPooling(coarse)),
            ]
        )
        self.neck = PathAggregation(
            merge(upsample(), coarse, middle),
            merge(upsample(), middle, fine),
            merge(halve(fine, fine), fine, middle),
            merge(halve(middle, middle), middle, coarse),
        )
        self.head = DistributionHead([fine, middle, coarse], classes, madh, mpdiou)
