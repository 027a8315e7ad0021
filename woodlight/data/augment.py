"""Mosaic, scale, stretch, shift, flips and colour on a whole batch: one resampling, on whichever device holds it."""

import functools
import math

import torch
from torch import Tensor
from torch.nn import functional as F

from woodlight.core.settings import AugmentSettings

_LUMA = (0.299, 0.587, 0.114)
_VISIBLE = 0.2
_NARROWEST = 160


def canvas_width(settings: AugmentSettings, width: int) -> int:
    """The width of a batch while mosaic is on."""
    return min(width, max(_NARROWEST, 32 * math.ceil(settings.canvas * width / 32))) if settings.mosaic == 1 else width


def augment(
    frames: Tensor, boxes: Tensor, labels: Tensor, settings: AugmentSettings, mosaic: bool, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """From uint8 frames (n, height, width, 3) with padded boxes, to float images (n, 3, rows, columns) with theirs.

    Image i is split at a random point into four panes, which show frames i to i + 3, each at its own scale, place
    and flip. Without mosaic, the first pane fills the image. A batch that is all mosaics may be narrower than its
    frames. Real boxes come first in the result.
    """
    count, height, width, _ = frames.shape
    device = frames.device
    columns = canvas_width(settings, width) if mosaic else width

    def uniform(*shape: int, low: float = 0, high: float = 1) -> Tensor:
        return low + (high - low) * torch.rand(count, *shape, generator=generator, device=device)

    def constant(*values: float) -> Tensor:
        return _constant(values, device)

    # From here on, tensors are (image, pane, axis).
    size, canvas = constant(width, height), constant(columns, height)
    is_mosaic = uniform(1, 1) < settings.mosaic * mosaic
    cut = torch.where(is_mosaic, (uniform(1, 2, low=0.2, high=0.8) * canvas).round(), canvas)
    far_side = constant(0, 0, 1, 0, 0, 1, 1, 1).view(4, 2) > 0
    start, end = torch.where(far_side, cut, 0), torch.where(far_side, canvas, cut)
    source = (torch.arange(count, device=device)[:, None] + torch.arange(4, device=device)) % count
    boxes, labels = boxes[source], labels[source]

    scale = (uniform(4, 1, low=-1) * math.log1p(settings.scale)).exp()
    if settings.stretch:  # Half of the panes keep their aspect, and a tenth are squeezed a little.
        power = uniform(4, 1, low=-0.25) * (uniform(4, 1) < 0.5)
        scale = scale * (power * constant(0, math.log1p(settings.stretch))).exp()
    half = (end - start) / scale / 2
    # The point of the frame that lands in the pane's middle: anywhere that fills the pane, or near a defect.
    slack = (size / 2 - half).abs() + settings.shift * size * ~is_mosaic
    middle = size / 2 + uniform(4, 2, low=-1) * slack
    pick = (uniform(4, labels.shape[2]) + (labels >= 0)).argmax(2)
    defect = boxes.gather(2, pick[..., None, None].expand(-1, -1, 1, 4))[:, :, 0]
    at_defect = (defect[..., :2] + defect[..., 2:]) / 2 + uniform(4, 2, low=-0.8, high=0.8) * half
    focused = is_mosaic & (uniform(4, 1) < settings.focus) & (labels >= 0).any(2, keepdim=True)
    middle = torch.where(focused, at_defect.clamp(size / 2 - slack, size / 2 + slack), middle)
    step = torch.where(uniform(4, 2) < constant(settings.flip_across, settings.flip_along), -1, 1) / scale
    origin = middle - step * (start + end) / 2  # frame = origin + step × image

    images = _resample(
        _recolour(frames, settings, uniform(5, low=-1), constant(*_LUMA)), source, origin, step, cut, columns
    )

    corners = (boxes.unflatten(3, (2, 2)) - origin[:, :, None, None]) / step[:, :, None, None]
    whole = corners.amax(3) - corners.amin(3)
    low, high = (side.clamp(start[:, :, None], end[:, :, None]) for side in (corners.amin(3), corners.amax(3)))
    shown = high - low
    # Pith and long cracks are still themselves when a pane shows a stretch of them.
    enough = shown.prod(3) > _VISIBLE * whole.minimum((end - start)[:, :, None]).prod(3)
    labels = torch.where(enough & (shown >= whole.clamp(max=2) * 0.99).all(3), labels, -1).flatten(1)
    order = (labels < 0).byte().argsort(dim=1, stable=True)
    boxes = torch.cat([low, high], 3).flatten(1, 2).gather(1, order[..., None].expand(-1, -1, 4))
    return images, boxes, labels.gather(1, order)


@functools.lru_cache(64)
def _constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).to(device)


def _recolour(frames: Tensor, settings: AugmentSettings, draws: Tensor, luma: Tensor) -> Tensor:
    """Brightness, saturation and tint as one 3×3 matrix per frame. The result has its channels first."""
    saturation = (1 + settings.saturation * draws[:, 0])[:, None, None]
    gains = (1 + settings.brightness * draws[:, 1:2]) * (1 + settings.tint * draws[:, 2:])
    matrices = gains[..., None] / 255 * (saturation * torch.eye(3, device=frames.device) + (1 - saturation) * luma)
    mixed = torch.bmm(matrices, frames.flatten(1, 2).float().transpose(1, 2))
    return mixed.clamp_(0, 1).unflatten(2, frames.shape[1:3])


def _resample(frames: Tensor, source: Tensor, origin: Tensor, step: Tensor, cut: Tensor, columns: int) -> Tensor:
    """All frames are stacked into one tall picture, so that a single `grid_sample` fills every pane."""
    count, _, height, width = frames.shape
    tall = frames.transpose(0, 1).reshape(1, 3, count * height, width)
    x, y = (torch.arange(length, device=frames.device) + 0.5 for length in (columns, height))
    across = (origin[..., :1] + step[..., :1] * x) * (2 / width) - 1
    along = origin[..., 1:] + step[..., 1:] * y
    stacked = (along.clamp(0.5, height - 0.5) + source[..., None] * height) * (2 / (count * height)) - 1
    along = torch.where((along < 0) | (along > height), -3, stacked)

    right, below = x > cut[..., 0], y > cut[..., 1]
    across = torch.where(right[:, None], across[:, 1::2], across[:, ::2])  # (image, upper or lower, column)
    along = torch.where(below[:, None], along[:, 2:], along[:, :2])  # (image, left or right, row)
    grid = frames.new_empty(count, 2, height, columns)
    torch.where(below[..., None], across[:, 1, None], across[:, 0, None], out=grid[:, 0])
    torch.where(right[:, None], along[:, 1, :, None], along[:, 0, :, None], out=grid[:, 1])
    images = F.grid_sample(tall.expand(count, -1, -1, -1), grid.permute(0, 2, 3, 1), align_corners=False)
    return images.contiguous(memory_format=torch.channels_last)
