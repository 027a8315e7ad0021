"""The review as one HTML file, with each label beside the model's box."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from woodlight.core.classes import legible
from woodlight.core.detections import Detections
from woodlight.core.drawing import draw
from woodlight.core.files import write_text
from woodlight.core.hardware import cores
from woodlight.core.progress import ahead
from woodlight.data.dataset import Dataset
from woodlight.labelling.findings import Finding

SHOWN = 200
_WIDTH, _HEIGHT = 330, 220


def write_page(path: Path, dataset: Dataset, findings: list[Finding], records: list[dict[str, Any]]) -> None:
    pictures = ahead(lambda finding: _pictures(finding, dataset.classes), findings[:SHOWN], min(cores(), 4))
    pages = jinja2.Environment(loader=jinja2.PackageLoader("woodlight.labelling", "."), autoescape=True)
    text = pages.get_template("review.html").render(
        name=dataset.name,
        images=len(dataset.samples),
        total=len(findings),
        rows=list(zip(records, pictures, strict=False)),
    )
    write_text(path, legible(text))


def _pictures(finding: Finding, classes: list[str]) -> list[str]:
    """The place of the finding twice: with the labels, and with the model's box."""
    sample, around, pictures = finding.sample, Detections.joined([finding.label, finding.model]), []
    crop, inside = sample.close_up(around, (_WIDTH, _HEIGHT), _HEIGHT / (0.6 * min(sample.width, sample.height)))
    for drawn in map(inside, (sample.truth, finding.model)):
        Image.fromarray(draw(crop, drawn, classes)).save(jpeg := io.BytesIO(), "jpeg", quality=85, subsampling=0)
        pictures.append(base64.b64encode(jpeg.getvalue()).decode())
    return pictures
