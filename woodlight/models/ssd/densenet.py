"""DenseNet-SSD: maps of 25, 12, 6, 3 and 1 cells from a 200 px image."""

from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import densenet121

from woodlight.models.detector import load_part
from woodlight.models.ssd.base import Ssd


class Features(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.densenet = densenet121().features
        self.extras = nn.ModuleList(
            [
                nn.Sequential(nn.Conv2d(1024, 1024, 1), nn.ReLU()),
                nn.Sequential(nn.Conv2d(1024, 256, 1), nn.ReLU(), nn.Conv2d(256, 512, 3, 2, 1), nn.ReLU()),
                nn.Sequential(nn.Conv2d(512, 128, 1), nn.ReLU(), nn.Conv2d(128, 256, 3), nn.ReLU()),
            ]
        )

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        maps = {}
        for name, layer in self.densenet.named_children():
            if name in ("transition2", "transition3"):
                # A dense block's output is raw; the transition's own norm and ReLU finish it.
                maps[name] = layer.relu(layer.norm(x))
                x = layer.pool(layer.conv(maps[name]))
            else:
                x = layer(x)
        x = F.relu(x)
        for number, extra in enumerate(self.extras):
            x = maps[f"extra{number}"] = extra(x)
        return maps


class DenseNetSsd(Ssd):
    imagenet = "densenet121.tv_in1k"
    features: Features

    def __init__(self, classes: int) -> None:
        super().__init__(classes, 200, Features(), (512, 1024, 1024, 512, 256), (25, 12, 6, 3, 1))

    def load_imagenet(self, state: dict[str, Tensor]) -> None:
        load_part(self.features.densenet, state, "features.")
