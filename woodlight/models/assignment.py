"""Which candidate answers for which labelled box. Shapes are static, and nothing waits for the host.

A claim is a mask of (images, boxes, candidates).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from woodlight.models.detector import Targets


class Assigned(NamedTuple):
    """For each candidate, its labelled box. `boxes` and `labels` mean nothing where `positive` is false."""

    positive: Tensor
    owner: Tensor
    boxes: Tensor
    labels: Tensor

    def one_hot(self, classes: int) -> Tensor:
        every = torch.arange(classes, device=self.labels.device)
        return ((self.labels[..., None] == every) & self.positive[..., None]).float()

    def mean(self, values: Tensor) -> Tensor:
        """The mean over the positives; 0 on clean wood."""
        return (values * self.positive).sum() / self.positive.sum().clamp(min=1)


def settle(claims: Tensor, preference: Tensor, targets: Targets) -> Assigned:
    """Give a candidate that several boxes claim to the one with the highest `preference`."""
    best, index = preference.masked_fill(~(claims & targets.real[..., None]), -torch.inf).max(1)
    boxes = targets.boxes.gather(1, index[..., None].expand(-1, -1, 4))
    return Assigned(best > -torch.inf, index, boxes, targets.labels.gather(1, index).clamp(min=0))


def of_own_class(values: Tensor, targets: Targets) -> Tensor:
    """From (images, candidates, classes), each candidate's value for each box's class."""
    images = torch.arange(len(values), device=values.device)[:, None]
    return values.transpose(1, 2).contiguous()[images, targets.labels.clamp(min=0)]


def near(points: Tensor, centres: Tensor, reach: Tensor) -> Tensor:
    """Whether each point lies within `reach` of each box's centre, on both axes."""
    x, y = points.T.contiguous()
    return ((x - centres[..., :1]).abs() < reach[..., 0]) & ((y - centres[..., 1:]).abs() < reach[..., 1])


def top(values: Tensor, count: int, limit: Tensor | None = None) -> Tensor:
    """Claims on each box's `count` highest values, or on the first `limit` of those."""
    order = values.topk(min(count, values.shape[-1])).indices
    ranks = torch.arange(order.shape[-1], device=values.device).expand_as(order)
    return torch.zeros_like(values, dtype=torch.bool).scatter(-1, order, ranks < (count if limit is None else limit))


def sim_ota(overlaps: Tensor, scores: Tensor, pool: Tensor, targets: Targets, penalty: Tensor | float = 0) -> Assigned:
    """Simplified optimal transport: a box takes its k cheapest of `pool`, k being the sum of its ten best IoUs."""
    scores = scores.sqrt().clamp(1e-7, 1 - 1e-6)
    class_cost = -(1 - scores).log().sum(-1)[:, None] - of_own_class(scores.logit(), targets)
    gain = (3 * (overlaps + 1e-8).log() - class_cost - penalty).masked_fill(~pool, -torch.inf)
    supply = (overlaps * pool).topk(min(10, overlaps.shape[-1])).values.sum(-1, keepdim=True)
    return settle(top(gain, 10, supply.floor().clamp(min=1)) & pool, gain, targets)
