"""Grad-CAM: where in an image the evidence for each class lies."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from woodlight.core.errors import WoodlightError
from woodlight.models.detector import Detector, padded

_CANDIDATES = 10


def grad_cam(detector: Detector, pixels: np.ndarray, labels: Iterable[int]) -> list[tuple[np.ndarray, float]]:
    """Per label, a map from 0 to 1 for the sum of its ten highest scores, and the highest of those."""
    layer = detector.explained_layer()
    if layer is None:
        raise WoodlightError(f"{type(detector).__name__} has no feature maps over the image, so it has no Grad-CAM")
    maps: list[Tensor] = []

    def keep(_layer: object, _inputs: object, output: Tensor | list[Tensor] | dict[str, Tensor]) -> object:
        """Cut the graph at the maps: only the head needs gradients."""
        levels = [output] if isinstance(output, Tensor) else output.values() if isinstance(output, dict) else output
        maps[:] = [level.detach().requires_grad_() for level in levels]
        return (
            maps[0]
            if isinstance(output, Tensor)
            else dict(zip(output, maps, strict=True))
            if isinstance(output, dict)
            else maps
        )

    device = next(detector.parameters()).device
    height, width, _ = pixels.shape
    image = torch.tensor(pixels, device=device).permute(2, 0, 1)[None] / 255
    # Padded here, where the model would, so that the maps cover exactly this image.
    image = image if detector.resizes else padded(image)
    with layer.register_forward_hook(keep), torch.enable_grad():
        scores = detector(image)[1][0]
        results = []
        for label in labels:
            target = scores[:, label].topk(min(_CANDIDATES, len(scores))).values.sum()
            gradients = torch.autograd.grad(target, maps, retain_graph=True, materialize_grads=True)
            heat = torch.zeros(height, width, device=device)
            for level, gradient in zip(maps, gradients, strict=True):
                weighted = (gradient.mean((2, 3), keepdim=True) * level.detach()).sum(1, keepdim=True).relu()
                heat += F.interpolate(weighted * weighted.numel(), image.shape[2:], mode="bilinear")[
                    0, 0, :height, :width
                ]
            results.append(((heat / heat.max().clamp(min=1e-12)).cpu().numpy(), scores[:, label].max().item()))
    return results
