"""Trained weights to ONNX or OpenVINO, with their card inside."""

import tempfile
from dataclasses import replace
from pathlib import Path

from woodlight.core.errors import WoodlightError, installed, require, unknown
from woodlight.core.files import StrPath, atomic, existing
from woodlight.core.images import is_image, walk
from woodlight.core.outputs import check_outputs
from woodlight.core.weights import BLANK_CHECKSUM, CARD_KEY, Card, checksum, find_weights, read_card
from woodlight.inference.graph import filled_graph


def export(
    to: str, out: StrPath, weights: StrPath | None = None, *, int8: StrPath | None = None, trust: str | None = None
) -> Path:
    """The model takes one uint8 RGB image (1, height, width, 3) of any size, and gives boxes and scores before NMS.

    `int8` is a folder of images to calibrate an 8-bit OpenVINO model on.
    """
    to, out = to.lower(), Path(out)
    if to not in ("onnx", "openvino"):
        raise unknown("format", to, ("onnx", "openvino"))
    for module in {"onnx", to}:
        require(module, to)
    if int8 and to != "openvino":
        raise WoodlightError("INT8 is for --to openvino")
    import onnx

    if to == "onnx" and out.suffix.lower() != ".onnx":
        raise WoodlightError(f"{out}: an ONNX model's name must end in .onnx")
    xml = out if out.suffix.lower() == ".xml" else out / "model.xml"
    images = list(filter(is_image, walk(existing(int8)))) if int8 else []
    if int8 and not images:
        raise WoodlightError(f"{int8}: holds no images to calibrate on")
    check_outputs([out] if to == "onnx" else [xml, xml.with_suffix(".bin")], [find_weights(weights), *images])
    if to == "openvino":
        _check_side_file(xml)
    traced, card = _as_onnx(weights, trust)
    if to == "onnx":
        model = onnx.load_from_string(traced)
        onnx.helper.set_model_props(model, {CARD_KEY: replace(card, checksum=BLANK_CHECKSUM).dumps()})
        data = model.SerializeToString()
        with atomic(out) as partial:
            partial.write_bytes(data.replace(BLANK_CHECKSUM.encode(), checksum(data).encode()))
        return out

    import openvino

    converted = openvino.Core().read_model(traced)
    if int8:
        from woodlight.inference.quantising import calibration_frames, input_ranges, quantised

        converted = quantised(converted, input_ranges(converted, calibration_frames(images, card)))
    converted.set_rt_info(replace(card, checksum=BLANK_CHECKSUM).dumps(), CARD_KEY)
    # OpenVINO cannot write to every name that the system allows.
    with tempfile.TemporaryDirectory() as folder:
        openvino.serialize(converted, *(written := (Path(folder, "m.xml"), Path(folder, "m.bin"))))
        graph, tensors = (file.read_bytes() for file in written)
    with atomic(xml) as partial, atomic(xml.with_suffix(".bin")) as side:
        partial.write_bytes(graph.replace(BLANK_CHECKSUM.encode(), checksum(tensors).encode()))
        side.write_bytes(tensors)
    return out


def _as_onnx(weights: StrPath | None, trust: str | None) -> tuple[bytes, Card]:
    path = find_weights(weights)
    if path.suffix.lower() not in (".onnx", ".xml") and not path.is_dir() and (filled := filled_graph(path)):
        return filled, read_card(path)
    if not installed("torch"):
        raise WoodlightError(
            f"{path}: this model needs torch; where it was trained, run 'woodlight export --to onnx' and use that"
        )
    from woodlight.inference.network import Deployed, load_detector, traced

    detector, card = load_detector(weights, trust)
    if not detector.static:
        raise WoodlightError(f"{card.model['architecture']} cannot be exported: its shapes depend on the image")
    return traced(Deployed(detector), card), card


def _check_side_file(xml: Path) -> None:
    """The user named only the .xml file, so the .bin beside it is replaced only if an earlier export wrote it."""
    if (side := xml.with_suffix(".bin")).exists():
        graph = xml.read_bytes() if xml.is_file() else b""
        format_1 = f"<{CARD_KEY} ".encode() in graph and b"checksum" not in graph
        if not format_1 and checksum(side.read_bytes()).encode() not in graph:
            raise WoodlightError(
                f"{side}: is not part of a woodlight export, and would be replaced; choose another --out"
            )
