"""Whether trained weights may run in INT8, as judged on validation data."""

from dataclasses import replace
from pathlib import Path

from woodlight.core.errors import installed
from woodlight.core.weights import read_card, read_tensors, save_weights
from woodlight.data.dataset import Dataset
from woodlight.evaluation.metrics import Metrics, mean_average_precision
from woodlight.evaluation.scored import Scored
from woodlight.inference.graph import filled_graph
from woodlight.inference.runtimes import openvino_scanner

_MOST_LOST = 0.01  # of mAP50, and of mAP50-95
_LEAST_MAP50 = 0.3  # Weights that find little lose little, which proves nothing.


def allow_int8(weights: Path, dataset: Dataset, exact: Metrics) -> dict[str, float] | None:
    """Record INT8 ranges in a woodlight model's file, if they keep its validation scores in fp32, `exact`.

    Returns the scores in INT8, or None where it was not tried.
    """
    if exact.map50 < _LEAST_MAP50 or not (installed("openvino") and installed("onnx")):
        return None
    if not (graph := filled_graph(weights)):
        return None
    import openvino

    from woodlight.inference.quantising import calibration_frames, input_ranges, quantised

    model, card = openvino.Core().read_model(graph), read_card(weights)
    ranges = input_ranges(model, calibration_frames([sample.path for sample in dataset.part("train")], card))
    scored = Scored.of(openvino_scanner(quantised(model, ranges), card), dataset.part("val"), card.classes)
    found = mean_average_precision(scored.found, scored.truth, card.classes)
    allowed = max(exact.map50 - found.map50, exact.map50_95 - found.map50_95) <= _MOST_LOST
    save_weights(weights, read_tensors(weights), replace(card, int8=ranges if allowed else {}))
    return {"map50": found.map50, "map50_95": found.map50_95, "allowed": allowed}
