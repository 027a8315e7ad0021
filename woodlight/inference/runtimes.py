"""Weights of any kind to a scanner. Each runtime is imported only when it is used."""

import functools
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import woodlight
from woodlight.core.cache import cached
from woodlight.core.errors import WoodlightError, installed, require, unknown
from woodlight.core.files import StrPath, digest
from woodlight.core.hardware import cores
from woodlight.core.progress import log
from woodlight.core.weights import BLANK_CHECKSUM, CARD_KEY, FORMAT, Card, checksum, find_weights, read_card, verify
from woodlight.inference.scanner import BOARD_TILES, Scanner

if TYPE_CHECKING:
    import openvino

_MODULES = {"int8": "openvino", "openvino": "openvino", "onnx": "onnxruntime"}


def open_scanner(
    weights: StrPath | None, runtime: str = "torch", trust: str | None = None, *, exact: bool = False
) -> Scanner:
    """An exported model runs in its own runtime. Trained weights run in `runtime`; "auto" is the fastest installed.

    `exact` keeps trained weights in fp32, unless "int8" is asked for.
    """
    path, runtime = find_weights(weights), runtime.lower()
    if runtime not in ("auto", "torch", *_MODULES):
        raise unknown("runtime", runtime, ("auto", "torch", *_MODULES))
    if path.is_dir() or path.suffix.lower() == ".xml":
        return _openvino(path / "model.xml" if path.is_dir() else path)
    if path.suffix.lower() == ".onnx":
        return _onnx(path)
    card = read_card(path)
    if runtime == "auto":
        usable = [name for name, module in _MODULES.items() if installed(module) and installed("onnx") and card.static]
        runtime = next((name for name in usable if name != "int8" or card.int8 and not exact), "torch")
    if runtime == "int8" and not card.int8:
        raise WoodlightError(f"{path}: has no INT8 ranges that passed validation; 'woodlight export --int8' makes some")
    if runtime == "torch":
        from woodlight.inference.network import TorchNetwork, load_detector

        return Scanner(TorchNetwork(load_detector(path, trust)[0]), card)
    to, name = ("onnx", "model.onnx") if runtime == "onnx" else ("openvino", "model.xml")

    def convert(folder: Path) -> None:
        from woodlight.inference.export import export

        log.info(f"Converting {path.name} for {to}, once")
        export(to, folder / name, path, trust=trust)

    converted = cached("exports", [digest(path.read_bytes()), to, woodlight.__version__, FORMAT], convert) / name
    return (
        _onnx(converted) if runtime == "onnx" else _openvino(converted, exact and runtime != "int8", runtime == "int8")
    )


def _onnx(path: Path) -> Scanner:
    require("onnxruntime", "onnx")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    data = path.read_bytes()
    try:
        session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    except Exception:  # Its errors share no narrower base.
        raise WoodlightError(f"{path}: is not a whole ONNX model") from None
    card = Card.loads(session.get_modelmeta().custom_metadata_map.get(CARD_KEY), path)
    verify(card, checksum(data.replace((card.checksum or BLANK_CHECKSUM).encode(), BLANK_CHECKSUM.encode())), path)

    def network(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        boxes, scores = zip(*(session.run(None, {"pixels": image[None]}) for image in pixels), strict=True)
        return np.concatenate(boxes), np.concatenate(scores)

    return Scanner(network, card)


def _openvino(path: Path, exact: bool = False, int8: bool = False) -> Scanner:
    require("openvino", "openvino")
    import openvino

    try:
        tensors = path.with_suffix(".bin").read_bytes()
        model = openvino.Core().read_model(path.read_bytes(), tensors)
    except (RuntimeError, OSError):
        raise WoodlightError(f"{path}: is not a whole OpenVINO model") from None
    card = Card.loads(model.get_rt_info(CARD_KEY).astype(str) if model.has_rt_info(CARD_KEY) else None, path)
    verify(card, checksum(tensors), path)
    if int8:
        from woodlight.inference.quantising import quantised

        model = quantised(model, card.int8)
    return openvino_scanner(model, card, exact)


def openvino_scanner(model: "openvino.Model", card: Card, exact: bool = False) -> Scanner:
    import openvino

    # A tile per core is faster than all cores on one tile. A pinned thread would stall while its core is busy.
    options = {"NUM_STREAMS": str(min(cores(), 4)), "ENABLE_CPU_PINNING": "NO"}
    options |= {"INFERENCE_PRECISION_HINT": "f32"} if exact else {}
    usual, turn = {(rows, card.width, 3) for rows in (card.height, *BOARD_TILES)}, threading.Lock()

    @functools.cache
    def compiled(shape: tuple[int, ...] | None) -> tuple["openvino.CompiledModel", list["openvino.InferRequest"]]:
        """With its idle requests. A model of one fixed shape is a fifth faster than one for any shape."""
        shaped = model.clone()
        if shape:
            shaped.reshape([1, *shape])
        return openvino.compile_model(shaped, "CPU", options), []

    def network(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with turn:
            ready, idle = compiled(pixels.shape[1:] if pixels.shape[1:] in usual else None)
            requests = [idle.pop() if idle else ready.create_infer_request() for _ in pixels]
        for request, image in zip(requests, pixels, strict=True):
            request.set_input_tensor(openvino.Tensor(image[None]))
            request.start_async()
        for request in requests:
            request.wait()
        boxes, scores = (np.concatenate([r.get_output_tensor(n).data for r in requests]) for n in (0, 1))
        idle.extend(requests)
        return boxes, scores

    return Scanner(network, card, batches=False)
