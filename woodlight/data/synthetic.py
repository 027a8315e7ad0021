"""Procedural boards with grain and the paper's seven defects: the data when none is given."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from woodlight.core.cache import cached
from woodlight.core.classes import PAPER
from woodlight.core.detections import Detections
from woodlight.core.files import to_yaml
from woodlight.data.writers import yolo_lines

WIDTH, HEIGHT = 192, 64
_BOARDS = {"train": 64, "val": 10, "test": 20}
_FRAMES_PER_BOARD = 15
_FREQUENCIES = np.array([5, 2, 3, 4, 3, 3, 3]) / 23
_DARK = (38, 26, 20)


def folder() -> Path:
    """The synthetic data set in YOLO layout, made on first use and again whenever this file changes."""
    return cached("synthetic", Path(__file__).read_bytes(), lambda root: write(root, _BOARDS, _FRAMES_PER_BOARD))


def write(root: Path, boards: dict[str, int], frames: int, seed: int = 0) -> None:
    splits = [split for split, count in boards.items() for _ in range(count)]
    for number, split in enumerate(splits):
        images, labels = root / "images" / split, root / "labels" / split
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(parents=True, exist_ok=True)
        pixels, truth = board(frames, seed * 100_000 + number)
        for frame in range(frames):
            name, top = f"b{number:03}_{frame:02}", frame * HEIGHT
            Image.fromarray(pixels[top : top + HEIGHT]).save(images / f"{name}.jpg", quality=92)
            (labels / f"{name}.txt").write_text(yolo_lines(truth.within(0, top, WIDTH, HEIGHT), WIDTH, HEIGHT))
    (root / "data.yaml").write_text(to_yaml({**{split: f"images/{split}" for split in boards}, "names": list(PAPER)}))


def board(frames: int, seed: int, every: int = 1) -> tuple[np.ndarray, Detections]:
    """An upright board on a dark belt. Each defect lies within one frame, and only `every` so many frames have any."""
    rng = np.random.default_rng(seed)
    length = frames * HEIGHT
    truth = _place_defects(frames, rng)
    truth = truth[truth.boxes[:, 1] // HEIGHT % every == every // 2]
    y, x = np.mgrid[:length, :WIDTH].astype(np.float32)

    def noise(across: int, along: int) -> np.ndarray:
        coarse = rng.standard_normal((length // along + 2, WIDTH // across + 2), np.float32)
        return cv2.resize(coarse, (WIDTH, length), interpolation=cv2.INTER_CUBIC)

    rings = x + 5 * noise(50, 110)
    for (left, top, right, bottom), label in zip(truth.boxes, truth.labels, strict=True):
        if "knot" in PAPER[label].lower():  # The grain flows around a knot.
            rows = slice(max(0, int(top) - 30), int(bottom) + 30)
            dx, dy = x[rows] - (left + right) / 2, y[rows] - (top + bottom) / 2
            rings[rows] -= dx * np.exp(-(dx**2 + dy**2) / (right - left) ** 2)
    grain = ((1 + np.sin(rings * rng.uniform(0.5, 1.1))) / 2) ** 2
    shade = 1 - rng.uniform(0.1, 0.25) * grain + 0.04 * noise(40, 40) + 0.025 * noise(1, 6)
    wood = np.array([222, 188, 135]) * rng.uniform(0.75, 1.1) * rng.uniform(0.94, 1.06, 3)
    pixels = (shade[..., None] * wood).clip(0, 255).astype(np.uint8)

    for _ in range(2 * frames):  # Dust, which is no defect.
        spot = int(rng.integers(WIDTH)), int(rng.integers(length))
        cv2.circle(pixels, spot, int(rng.integers(1, 3)), (wood * rng.uniform(0.4, 0.8)).tolist(), -1, cv2.LINE_AA)
    for box, label in zip(truth.boxes.astype(int), truth.labels, strict=True):
        patch = pixels[box[1] : box[3], box[0] : box[2]]
        bare, opacity = patch.copy(), rng.uniform(0.45, 1)  # Faint defects of one class look like another's.
        _paint(pixels, PAPER[label], box, wood, rng)
        patch[:] = opacity * patch + (1 - opacity) * bare
    pixels[:, : rng.integers(4, 12)] = pixels[:, -rng.integers(4, 12) :] = 18
    grainy = cv2.GaussianBlur(pixels, (3, 3), 0.6) + 6 * noise(1, 1)[..., None]
    return grainy.clip(0, 255).astype(np.uint8), truth


def _place_defects(frames: int, rng: np.random.Generator) -> Detections:
    sizes = {"Marrow": ((8, 13), (40, 60)), "Resin": ((8, 14), (18, 34)), "Crack": ((8, 16), (26, 52))}
    boxes, labels = [], []
    for frame in range(frames):
        for lane in rng.permutation(4)[: rng.choice(5, p=[0.12, 0.13, 0.3, 0.3, 0.15])]:
            label = rng.choice(len(PAPER), p=_FREQUENCIES)
            width, height = (rng.integers(*span) for span in sizes.get(PAPER[label], ((14, 32), (12, 26))))
            left, top = 12 + 42 * lane + rng.integers(42 - width), frame * HEIGHT + rng.integers(HEIGHT - height)
            boxes.append([left, top, left + width, top + height])
            labels.append(label)
    return Detections.of(boxes, labels)


def _paint(pixels: np.ndarray, name: str, box: np.ndarray, wood: np.ndarray, rng: np.random.Generator) -> None:
    centre, size = (box[:2] + box[2:]) / 2 - 0.5, box[2:] - box[:2] - 1
    strength = rng.uniform(0.85, 1.15)

    def oval(share: float, colour: np.ndarray | tuple[int, ...], thickness: int = -1) -> None:
        shape = (centre.tolist(), (size * share).tolist(), 0)
        cv2.ellipse(pixels, shape, (np.array(colour) * strength).tolist(), thickness, cv2.LINE_AA)

    def stroke(points: np.ndarray, thickness: int) -> None:
        cv2.polylines(pixels, [points.round().astype(np.int32)], False, _DARK, thickness, cv2.LINE_AA)

    if name in ("Live_Knot", "Knot_with_crack"):
        for share, tone in ((1, 1), (0.7, 0.88), (0.45, 1), (0.2, 0.8)):
            oval(share, wood * [0.8, 0.65, 0.52] * tone)
        if name == "Knot_with_crack":
            for angle in rng.uniform(0, np.pi) + np.array([0, 1.4]):
                reach = 0.42 * size * [np.cos(angle), np.sin(angle)]
                stroke(np.array([centre - reach, centre + reach]), 2)
    elif name == "Dead_Knot":
        oval(1, wood * [0.5, 0.38, 0.32])
        oval(0.92, _DARK, 2)
    elif name == "Knot_missing":
        oval(1, wood * 0.45)
        oval(0.85, (14, 16, 18))
    elif name == "Resin":
        oval(1, wood * [0.98, 0.7, 0.25])
        oval(0.4, wood * [0.8, 0.45, 0.15])
    elif name == "Marrow":
        cv2.rectangle(
            pixels, box[:2].tolist(), (box[2:] - 1).tolist(), (wood * [0.52, 0.4, 0.36] * strength).tolist(), -1
        )
    else:
        across = np.linspace(box[0], box[2] - 1, 6)[:: rng.choice([-1, 1])] + rng.uniform(-1.5, 1.5, 6)
        stroke(np.column_stack([across.clip(box[0], box[2] - 1), np.linspace(box[1], box[3] - 1, 6)]), 1)
