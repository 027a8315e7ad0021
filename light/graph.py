"""Write woodlight/weights/graph.onnx. Run it when the shipped model's layers change; a test fails until then."""

import json

import onnx
import torch

from woodlight.core.weights import SHIPPED, read_card
from woodlight.inference.graph import GRAPH, MODEL_KEY
from woodlight.inference.network import Deployed, traced
from woodlight.models.registry import build

card = read_card(SHIPPED)
module = Deployed(detector := build(card.model, len(card.classes)).eval())
module.detector = detector  # Batch norm stays apart, as in a weights file. Each runtime folds it in when it loads.
for tensor in module.state_dict().values():  # The exporter would merge tensors that are equal.
    tensor.copy_(torch.rand(tensor.shape))
model = onnx.load_from_string(traced(module, card, export_params=False, do_constant_folding=False))
onnx.helper.set_model_props(model, {MODEL_KEY: json.dumps({"architecture": card.model["architecture"]})})
GRAPH.write_bytes(model.SerializeToString())
