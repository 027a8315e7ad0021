"""The contract that every detector keeps."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Targets(NamedTuple):
    """The boxes of a batch, padded to one length. Padding has the label -1."""

    boxes: Tensor  # (images, boxes, 4): x1, y1, x2, y2 in pixels
    labels: Tensor  # (images, boxes)

    @property
    def real(self) -> Tensor:
        return self.labels >= 0


class Detector(nn.Module):
    """A network with its loss. Images are (images, 3, height, width) RGB from 0 to 1, of any size.

    A subclass takes the number of classes, then its settings as typed keywords with defaults.
    """

    recipe: ClassVar[int] = 1
    """Raise it when a change to the network or its loss changes training, so that sweeps train the model again."""

    any_size: bool = False
    """Nothing depends on the whole image, so that a long board can go through in tiles longer than a frame."""

    resizes: ClassVar[bool] = False
    """The network stretches each image to a size of its own."""

    static: ClassVar[bool] = False
    """Shapes do not depend on the content, so that the network compiles and exports."""

    imagenet: str | None = None
    """The timm weights on Hugging Face that `load_imagenet` takes."""

    by_class: ClassVar[tuple[str, ...]] = ()
    """Layers whose output rows are ordered by class. All others hold each anchor's rows together, classes last."""

    swappable: ClassVar[tuple[str, ...]] = ()
    """Which of `model.backbone`, `model.attention` and `model.box_loss` it takes, through `swap`."""

    loaded: frozenset[str] = frozenset()
    """The tensors that were loaded from `train.weights`. woodlight sets this."""

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Candidates before suppression: boxes (images, n, 4) and scores (images, n, classes)."""
        raise NotImplementedError

    def losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Named, weighted scalars, whose sum is minimised."""
        raise NotImplementedError

    def swap(self, kind: str, name: str) -> None:
        """Replace a `swappable` part with the one of that name."""
        raise NotImplementedError

    def adapt(self, sizes: np.ndarray) -> None:
        """Called before a fresh start with the width and height of each training box."""

    def load_imagenet(self, state: dict[str, Tensor]) -> None:
        raise NotImplementedError

    def freeze_pretrained(self) -> None:
        """Called once ImageNet or earlier weights are loaded, to freeze the layers that need no more training."""

    def explained_layer(self) -> nn.Module | None:
        """The layer whose feature maps Grad-CAM weighs, if there is one."""
        return None

    def deployed_parameters(self) -> int:
        """Parameters, less those of a branch named `auxiliary`, which only training uses."""
        return sum(p.numel() for name, p in self.named_parameters() if not name.startswith("auxiliary."))


def full_precision(like: Tensor) -> torch.autocast:
    """A block outside mixed precision: bf16 cannot hold a pixel coordinate."""
    return torch.autocast(like.device.type, enabled=False)


def padded(images: Tensor) -> Tensor:
    """Grown at the right and bottom to whole cells of stride 32."""
    height, width = images.shape[2:]
    return F.pad(images, (0, (width + 31) // 32 * 32 - width, 0, (height + 31) // 32 * 32 - height))


def imagenet_normalised(images: Tensor) -> Tensor:
    # Filled on the device: copying them there would wait for the host.
    values = [images.new_full((1, 1), value) for value in (0.485, 0.456, 0.406, 0.229, 0.224, 0.225)]
    mean, deviation = torch.stack(values[:3]), torch.stack(values[3:])
    return (images - mean) / deviation


def load_part(module: nn.Module, state: dict[str, Tensor], prefix: str = "") -> None:
    """Fill all of `module` from the entries of `state` under `prefix`."""
    wanted = [name for name in module.state_dict() if not name.endswith("num_batches_tracked")]
    module.load_state_dict({name: state[prefix + name] for name in wanted}, strict=False)
