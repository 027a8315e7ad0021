"""The woodlight model without torch: its ONNX graph ships with no tensors, and takes those of a weights file."""

import json
from pathlib import Path

from woodlight.core.weights import SHIPPED, read_card, read_tensors

GRAPH = SHIPPED.with_name("graph.onnx")  # `python light/graph.py` writes it.
MODEL_KEY = "model"


def filled_graph(weights: Path) -> bytes | None:
    """An ONNX model of these weights, or None if they are another model's. Their number of classes is free."""
    import onnx

    model, card, tensors = onnx.load_from_string(GRAPH.read_bytes()), read_card(weights), read_tensors(weights)
    wanted = {given.name: given.name.removeprefix("detector.") for given in model.graph.input[1:]}
    settings = json.loads({entry.key: entry.value for entry in model.metadata_props}[MODEL_KEY])
    chosen = {name: value for name, value in card.model.items() if value is not None}  # None swaps no part.
    if chosen != settings or not tensors.keys() >= set(wanted.values()):
        return None
    model.graph.initializer.extend(onnx.numpy_helper.from_array(tensors[key], name) for name, key in wanted.items())
    del model.graph.input[1:]
    return model.SerializeToString()
