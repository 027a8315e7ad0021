"""An OpenVINO model in INT8: the range of each convolution's input, and the model that keeps to those ranges."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openvino
from openvino import opset13 as ops

from woodlight.core.images import ImageFile
from woodlight.core.weights import Card
from woodlight.inference.adapting import as_seen

_CALIBRATION_IMAGES = 64
_WEIGHT_LEVELS = 63  # each side of zero: with 127, sums overflow on CPUs without VNNI


def calibration_frames(files: Sequence[Path], card: Card) -> Iterator[np.ndarray]:
    """A frame's length from the middle of some of these images, as the network takes them."""
    for image in map(ImageFile, files[:: -(-len(files) // _CALIBRATION_IMAGES)]):
        pixels = as_seen(image, card)[1]
        yield pixels[None, max(0, len(pixels) - card.height) // 2 :][:, : card.height].copy()


def input_ranges(model: openvino.Model, frames: Iterable[np.ndarray]) -> dict[str, tuple[float, float]]:
    """By convolution, the least and the greatest value that it takes in."""
    layers = _convolutions(model := model.clone())
    ends = [
        end(layer.input_value(0), [0, 1, 2, 3]) for layer in layers.values() for end in (ops.reduce_min, ops.reduce_max)
    ]
    probe = openvino.compile_model(
        openvino.Model(ends, model.get_parameters()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    values = np.abs([probe(frame).to_tuple() for frame in frames]).max(axis=0).reshape(-1, 2)
    return {
        name: (-float(f"{low:.4g}"), float(f"{high:.4g}")) for name, (low, high) in zip(layers, values, strict=True)
    }


def quantised(model: openvino.Model, ranges: Mapping[str, tuple[float, float]]) -> openvino.Model:
    """Only convolutions change. Boxes are decoded in floating point, since 8 bits cannot hold a coordinate."""
    for name, layer in _convolutions(model := model.clone()).items():
        if name not in ranges or (kernel := layer.input_value(1).get_node()).get_type_name() != "Constant":
            continue
        least, most = ranges[name]
        most = max(most, -least, 1e-6)
        limits = np.array([-most * 128 / 127 if least < 0 else 0, most] * 2, np.float32)
        layer.input(0).replace_source_output(ops.fake_quantize(layer.input_value(0), *limits, 256).output(0))
        step = np.abs(kernel.data).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-12) / _WEIGHT_LEVELS
        levels = ops.constant(_rounded(kernel.data / step))
        layer.input(1).replace_source_output(ops.multiply(ops.convert(levels, "f32"), step).output(0))
    return model


def _convolutions(model: openvino.Model) -> dict[str, Any]:
    """Depthwise ones, about a tenth of the time, stay in floating point."""
    layers = (node for node in model.get_ordered_ops() if node.get_type_name() == "Convolution")
    return {layer.get_friendly_name().removesuffix("/WithoutBiases"): layer for layer in layers}


def _rounded(kernel: np.ndarray) -> np.ndarray:
    """Each window keeps its sum, and so its answer to a flat patch. That halves the error of plain rounding."""
    sums = kernel.reshape(*kernel.shape[:2], -1).cumsum(axis=2, dtype=float).round()
    return np.diff(sums, prepend=0).reshape(kernel.shape).astype(np.int8)
