"""Checkpoints that a kill or a full disk cannot damage."""

import io
import os
import pickle
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from woodlight.core.errors import WoodlightError
from woodlight.core.files import atomic, check_format, remove_partials

FORMAT = 1


class AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        path = Path(path)
        remove_partials(path)
        # Through memory, because torch reports a full disk as an error of its own and not as the system's.
        torch.save({**checkpoint, "woodlight_format": FORMAT}, content := io.BytesIO())
        with atomic(path) as partial, partial.open("wb") as file:
            file.write(content.getbuffer())
            file.flush()
            os.fsync(file.fileno())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        check_format(checkpoint["woodlight_format"], FORMAT, path)
    except (RuntimeError, pickle.UnpicklingError, EOFError, KeyError):
        raise WoodlightError(f"{path}: is not a woodlight checkpoint; delete it to start again") from None
    return checkpoint
