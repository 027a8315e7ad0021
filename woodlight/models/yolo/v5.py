"""YOLOv5: C3 blocks, and anchors matched by shape."""

from typing import Literal

from woodlight.models.yolo.anchors import AnchorHead, AnchorYolo
from woodlight.models.yolo.blocks import Conv, PyramidPooling, c3, csp_backbone, csp_neck


class YoloV5(AnchorYolo):
    def __init__(self, classes: int, scale: Literal["n", "s"] = "n") -> None:
        super().__init__()
        width = {"n": 16, "s": 32}[scale]
        coarse = 16 * width
        last = [c3(coarse, coarse, 1), PyramidPooling(coarse)]
        self.backbone = csp_backbone(Conv(3, width, 6, 2), width, (1, 2, 3), last)
        self.neck = csp_neck(width, 1)
        self.head = AnchorHead([4 * width, 8 * width, coarse], classes)
