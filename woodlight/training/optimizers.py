"""The optimiser and its learning-rate schedule."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from woodlight.core.settings import TrainSettings
from woodlight.models.detector import Detector

_MUON_RATE = 2.5  # times `train.lr`


def rate_factor(train: TrainSettings, steps: int, step: int) -> float:
    """A linear warm-up, then a cosine from 1 down to `final_lr`."""
    warmup = round(train.warmup * steps)
    if step < warmup:
        return (step + 1) / warmup
    cosine = (1 + math.cos(math.pi * min(1, (step - warmup) / max(1, steps - warmup)))) / 2
    return train.final_lr + (1 - train.final_lr) * cosine


def build_optimizer(detector: Detector, train: TrainSettings, fused: bool, bf16: bool = False) -> torch.optim.Optimizer:
    # Hidden convolutions have no bias, since a norm follows. The stem, depthwise filters and outputs are left to AdamW.
    hidden = {
        module.weight
        for module in detector.modules()
        if isinstance(module, nn.Conv2d) and module.bias is None and module.groups == 1 and module.in_channels > 12
    }
    alike = defaultdict(list)
    for name, p in detector.named_parameters():
        if p.requires_grad:
            share = train.carried_lr if name in detector.loaded else 1
            alike[train.weight_decay * (p.ndim > 1), share, train.optimizer == "muon" and p in hidden].append(p)
    groups = [
        {"params": params, "weight_decay": decay, "lr": train.lr * share, **({"muon": True} if muon else {})}
        for (decay, share, muon), params in alike.items()
    ]
    if train.optimizer == "sgd":
        return torch.optim.SGD(groups, train.lr, train.momentum, nesterov=train.momentum > 0, fused=fused or None)
    adam = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "muon": Muon}[train.optimizer]
    optimizer = adam(groups, train.lr, (train.momentum, 0.99), fused=fused or None)
    if isinstance(optimizer, Muon) and bf16:
        optimizer.dtype = torch.bfloat16
    return optimizer


class Muon(torch.optim.AdamW):
    """AdamW, but groups marked `muon` step along their orthogonalised momentum (Jordan et al., 2024).

    torch's own Muon takes no convolutions, and it and timm's always work in bf16, which most CPUs only emulate.
    """

    dtype = torch.float32  # of the orthogonalisation

    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        loss = closure() if closure else None
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group.get("muon")]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in groups:
            if group.get("muon"):
                self._orthogonal_step(group)
        return loss

    @torch.no_grad()
    def _orthogonal_step(self, group: dict[str, Any]) -> None:
        beta, rate = group["betas"][0], _MUON_RATE * group["lr"]
        same_shape = defaultdict(list)
        for p in group["params"]:
            if p.grad is not None:
                same_shape[p.shape].append(p)
                if not self.state[p]:
                    self.state[p] = {"step": torch.zeros(()), "momentum": torch.zeros_like(p)}  # AdamW expects a step.
        for shape, params in same_shape.items():
            gradients, momenta = [p.grad for p in params], [self.state[p]["momentum"] for p in params]
            torch._foreach_lerp_(momenta, gradients, 1 - beta)
            ahead = torch.stack([u.permute(0, 2, 3, 1) for u in torch._foreach_lerp(gradients, momenta, beta)])
            updates = (
                orthogonalised(ahead.flatten(2).to(self.dtype)).float().reshape(ahead.shape).permute(0, 1, 4, 2, 3)
            )
            size = 0.2 * max(shape[0], shape[1:].numel()) ** 0.5  # the root mean square of an AdamW step
            torch._foreach_mul_(params, 1 - rate * group["weight_decay"])
            torch._foreach_add_(params, updates.unbind(), alpha=-rate * size)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each matrix with its singular values near 1, by five Newton-Schulz steps.

    In float32 all five work on the small Gram matrix. bf16 is too coarse for that, and so takes them one by one.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for steps in [5] if matrices.dtype == torch.float32 else [1] * 5:
        gram, product = matrices @ matrices.mT, None
        for left in reversed(range(steps)):
            factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            factor.diagonal(dim1=1, dim2=2).add_(3.4445)
            product = factor if product is None else factor @ product
            gram = factor @ gram @ factor if left else gram
        matrices = product @ matrices  # type: ignore[operator]
    return matrices
