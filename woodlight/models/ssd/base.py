"""SSD on torchvision's head and default boxes, with a batched loss that also learns from clean wood."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSDHead

from woodlight.models import overlap
from woodlight.models.assignment import settle, top
from woodlight.models.detector import Detector, Targets, full_precision, imagenet_normalised

_CENTRE_WEIGHT, _SIZE_WEIGHT = 10, 5
_MATCH_IOU = 0.5
_NEGATIVES_PER_POSITIVE = 3
_FEWEST_NEGATIVES = 6
_SCALES = {6: [0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05], 5: [0.07, 0.15, 0.375, 0.6, 0.825, 1.05]}


class Ssd(Detector):
    """Any image is resized to `side` × `side`. `features` gives one map for each of `channels` and `cells`."""

    static = True
    resizes = True
    default_boxes: Tensor

    def __init__(
        self, classes: int, side: int, features: nn.Module, channels: Sequence[int], cells: Sequence[int]
    ) -> None:
        super().__init__()
        self.side, self.features = side, features
        ratios = [[2, 3] if 1 <= level <= 3 else [2] for level in range(len(cells))]
        generator = DefaultBoxGenerator(ratios, scales=_SCALES[len(cells)])
        self.head = SSDHead(list(channels), generator.num_anchors_per_location(), classes + 1)
        # Every default box starts as background, with its own shape.
        for layer in (layer for layer in self.head.modules() if isinstance(layer, nn.Conv2d)):
            nn.init.normal_(layer.weight, std=0.002)
        for layer in self.head.classification_head.module_list:
            layer.bias.data[:: classes + 1] = 4
        with torch.device("cpu"):  # The generator's own tensors are there, whatever the default device.
            image = ImageList(torch.empty(1, 3, side, side), [(side, side)])
            boxes = generator(image, [torch.empty(1, 1, count, count) for count in cells])[0]
        self.register_buffer("default_boxes", boxes / side, persistent=False)

    def _raw(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Offsets, class logits with background first, and what turns fractions into the images' pixels."""
        pixels = torch.stack([images.new_ones(()) * images.shape[axis] for axis in (3, 2, 3, 2)])
        resized = F.interpolate(imagenet_normalised(images), (self.side, self.side), mode="bilinear")
        raw = self.head(list(self.features(resized).values()))
        return raw["bbox_regression"].float(), raw["cls_logits"].float(), pixels

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        offsets, logits, pixels = self._raw(images)
        sizes = overlap.sizes(self.default_boxes)
        centres = overlap.centres(self.default_boxes) + offsets[..., :2] / _CENTRE_WEIGHT * sizes
        boxes = overlap.from_centres(centres, (offsets[..., 2:] / _SIZE_WEIGHT).clamp(max=4).exp() * sizes)
        return boxes * pixels, logits.softmax(-1)[..., 1:]

    def losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        offsets, logits, pixels = self._raw(images)
        with full_precision(logits):
            targets = Targets(targets.boxes / pixels, targets.labels)
            overlaps = overlap.iou(targets.boxes[:, :, None] * self.side, self.default_boxes[None, None] * self.side)
            best = top(overlaps, 1)
            assigned = settle(best | (overlaps >= _MATCH_IOU), overlaps + best, targets)
            sizes = overlap.sizes(self.default_boxes)
            shifts = (overlap.centres(assigned.boxes) - overlap.centres(self.default_boxes)) / sizes
            growth = (overlap.sizes(assigned.boxes).clamp(min=1e-4) / sizes).log()
            wanted = torch.cat([_CENTRE_WEIGHT * shifts, _SIZE_WEIGHT * growth], -1)

            kinds = F.cross_entropy(logits.transpose(1, 2), (assigned.labels + 1) * assigned.positive, reduction="none")
            quota = (_NEGATIVES_PER_POSITIVE * assigned.positive.sum(1, keepdim=True)).clamp(min=_FEWEST_NEGATIVES)
            hardest = top(kinds.detach().masked_fill(assigned.positive, -1), kinds.shape[1], quota)
            return {
                "box": assigned.mean(F.smooth_l1_loss(offsets, wanted, reduction="none").sum(-1)),
                "class": (kinds * (assigned.positive | hardest)).sum() / assigned.positive.sum().clamp(min=1),
            }

    def explained_layer(self) -> nn.Module:
        return self.features
