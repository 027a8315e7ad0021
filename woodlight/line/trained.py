"""A weights file to its torch detector."""

from woodlight.core.errors import WoodlightError
from woodlight.core.files import StrPath
from woodlight.core.weights import Card, find_weights, read_card, read_tensors
from woodlight.models.detector import Detector
from woodlight.models.runtime import restore


def load_detector(weights: StrPath | None, trust: str | None = None) -> tuple[Detector, Card]:
    path = find_weights(weights)
    if path.is_dir() or path.suffix.lower() in (".onnx", ".xml"):
        raise WoodlightError(f"{path}: this needs the trained .safetensors file, not an exported model")
    card = read_card(path)
    return restore(card, read_tensors(path), trust), card
