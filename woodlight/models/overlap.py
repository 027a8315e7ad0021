"""Overlap measures between boxes, element by element, with broadcasting."""

import math

import torch
from torch import Tensor

_EPS = 1e-7


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def from_centres(centre: Tensor, size: Tensor) -> Tensor:
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def _coordinates(boxes: Tensor) -> tuple[Tensor, ...]:
    """Each coordinate as a dense tensor of its own, which the CPU's vector units need."""
    return boxes.movedim(-1, 0).contiguous().unbind()


def iou(a: Tensor, b: Tensor) -> Tensor:
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = _coordinates(a), _coordinates(b)
    shared = (ax2.minimum(bx2) - ax1.maximum(bx1)).relu() * (ay2.minimum(by2) - ay1.maximum(by1)).relu()
    return shared / ((ax2 - ax1) * (ay2 - ay1) + _EPS + (bx2 - bx1) * (by2 - by1) - shared)


def ciou(a: Tensor, b: Tensor) -> Tensor:
    """Complete IoU: less the centres' distance and the difference in aspect."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = _coordinates(a), _coordinates(b)
    overlap = iou(a, b)
    diagonal = (ax2.maximum(bx2) - ax1.minimum(bx1)).square() + (ay2.maximum(by2) - ay1.minimum(by1)).square()
    distance = (((ax1 + ax2) - (bx1 + bx2)).square() + ((ay1 + ay2) - (by1 + by2)).square()) / 4
    angle = torch.atan((ax2 - ax1) / (ay2 - ay1 + _EPS)) - torch.atan((bx2 - bx1) / (by2 - by1 + _EPS))
    aspect = 4 / math.pi**2 * angle.square()
    weight = (aspect / (1 - overlap + aspect + _EPS)).detach()
    return overlap - distance / (diagonal + _EPS) - weight * aspect


def mpdiou(a: Tensor, b: Tensor, width: float, height: float) -> Tensor:
    """IoU less the squared distances of both corners, over the image's squared diagonal."""
    return iou(a, b) - (a - b).square().sum(-1) / (width**2 + height**2)
