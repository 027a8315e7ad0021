"""Labels as YOLO or COCO files."""

from typing import Any

from woodlight.core.detections import Detections, area, to_xywh
from woodlight.core.sample import Sample


def yolo_lines(truth: Detections, width: int, height: int) -> str:
    boxes = to_xywh(truth.boxes) / [width, height, width, height]
    boxes[:, :2] += boxes[:, 2:] / 2
    return "".join(
        f"{label} {' '.join(f'{value:.8f}' for value in box)}\n" for label, box in zip(truth.labels, boxes, strict=True)
    )


def coco_content(samples: dict[str, Sample], classes: list[str]) -> dict[str, Any]:
    """`samples` are keyed by the file name to write."""
    images: list[dict[str, Any]] = []
    boxes: list[dict[str, Any]] = []
    for number, (name, sample) in enumerate(samples.items(), 1):
        images.append({"id": number, "file_name": name, "width": sample.width, "height": sample.height})
        truth = sample.truth
        for label, box, size in zip(truth.labels.tolist(), to_xywh(truth.boxes), area(truth.boxes), strict=True):
            place = {"bbox": box.round(4).tolist(), "area": round(size, 4), "iscrowd": 0}
            boxes.append({"id": len(boxes) + 1, "image_id": number, "category_id": label + 1, **place})
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    return {"info": {}, "images": images, "annotations": boxes, "categories": categories}
