"""Thresholding and morphology propose regions, and a ResNet152 says what each one is."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.models import resnet152
from torchvision.ops import roi_align

from woodlight.models import overlap
from woodlight.models.assignment import settle
from woodlight.models.detector import Detector, Targets, imagenet_normalised, load_part

_PROPOSALS = 6
_CROP = 64
_CONTEXT = 1.4
_DARKER = (0.88, 0.7)
_BELT = 0.25


def propose(grey: np.ndarray) -> np.ndarray:
    """The boxes of the most marked dark regions, padded with empty boxes. `grey` is 8-bit."""
    smooth = cv2.GaussianBlur(grey, (5, 5), 0)
    wood = cv2.medianBlur(smooth, min(grey.shape) // 2 * 2 - 1 if min(grey.shape) < 128 else 127).astype(np.float32)
    relative = np.where(np.median(smooth, axis=0) < _BELT * np.median(smooth), 1, smooth / (wood + 1))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))
    regions = []
    for darker in _DARKER:
        mask = cv2.morphologyEx((relative < darker).astype(np.uint8), cv2.MORPH_OPEN, disc)
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, disc, iterations=2)
        count, numbers, stats, _ = cv2.connectedComponentsWithStats(mask)
        darkness = np.bincount(numbers.ravel(), np.square(1 - relative).ravel(), count)
        regions += [(darkness[i], *stats[i, :2], *(stats[i, :2] + stats[i, 2:4])) for i in range(1, count)]
    boxes = [region[1:] for region in sorted(regions, reverse=True)]
    return np.array([*boxes, *[(0, 0, 0, 0)] * _PROPOSALS][:_PROPOSALS], np.float32)


class MorphologyResNet(Detector):
    """The classifier's first class is clean wood."""

    imagenet = "resnet152.a1_in1k"

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classifier = resnet152(num_classes=classes + 1, zero_init_residual=True)

    def _propose(self, images: Tensor) -> Tensor:
        grey = (images.detach()[:, 1:].mean(1) * 255).byte().cpu().numpy()  # Resin is as red as wood.
        return torch.from_numpy(np.stack([propose(image) for image in grey])).to(images.device)

    def _classify(self, images: Tensor, boxes: Tensor, chosen: Tensor) -> Tensor:
        windows = overlap.from_centres(overlap.centres(boxes), _CONTEXT * overlap.sizes(boxes) + 8)
        regions = torch.cat([chosen.nonzero()[:, :1], windows[chosen]], 1)
        crops = roi_align(imagenet_normalised(images), regions, _CROP, sampling_ratio=1, aligned=True)
        return self.classifier(crops.contiguous(memory_format=torch.channels_last)).float()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes = self._propose(images)
        real = boxes[..., 2] > 0
        scores = boxes.new_zeros(*real.shape, self.classifier.fc.out_features - 1)
        scores[real] = self._classify(images, boxes, real).softmax(-1)[:, 1:]
        return boxes, scores

    def losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """On the proposals, the labelled boxes, and one random window, so that every image teaches something."""
        size = images.new_tensor([images.shape[3], images.shape[2]])
        anywhere = overlap.from_centres(torch.rand_like(targets.boxes[:, :1, :2]) * size, size.min().expand(2) / 4)
        boxes = torch.cat([self._propose(images), targets.boxes * targets.real[..., None], anywhere], 1)
        overlaps = overlap.iou(targets.boxes[:, :, None], boxes[:, None])
        assigned = settle(overlaps >= 0.5, overlaps, targets)
        real = boxes[..., 2] > 0
        wanted = ((assigned.labels + 1) * assigned.positive)[real]
        return {"class": F.cross_entropy(self._classify(images, boxes, real), wanted)}

    def load_imagenet(self, state: dict[str, Tensor]) -> None:
        load_part(self.classifier, state | self.classifier.fc.state_dict(prefix="fc."))
