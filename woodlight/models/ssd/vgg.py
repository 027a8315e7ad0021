"""The original SSD, on VGG16."""

from typing import Literal

from torch import Tensor, nn
from torchvision.models import vgg
from torchvision.models.detection.ssd import SSDFeatureExtractorVGG

from woodlight.models.detector import load_part
from woodlight.models.ssd.base import Ssd

_CELLS = {300: (38, 19, 10, 5, 3, 1), 200: (25, 12, 6, 3, 1)}


class SsdVgg16(Ssd):
    imagenet = "vgg16.tv_in1k"

    def __init__(self, classes: int, size: Literal[200, 300] = 300) -> None:
        layers = vgg.make_layers(vgg.cfgs["D"])
        for layer in (layer for layer in layers if isinstance(layer, nn.Conv2d)):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")
        features = SSDFeatureExtractorVGG(layers, highres=False)
        cells = _CELLS[size]
        features.extra = features.extra[: len(cells) - 1]
        super().__init__(classes, size, features, (512, 1024, 512, 256, 256, 256)[: len(cells)], cells)
        self._pretrained = (layers,)  # In a tuple, so that these layers are not registered twice.

    def load_imagenet(self, state: dict[str, Tensor]) -> None:
        load_part(self._pretrained[0], state, "features.")
