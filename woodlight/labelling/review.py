"""`data review`: the labels that are most likely wrong. Nothing in the data is changed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from woodlight.core.cache import cache_folder
from woodlight.core.errors import WoodlightError
from woodlight.core.files import StrPath, digest
from woodlight.core.geometry import Scale
from woodlight.core.outputs import check_outputs
from woodlight.core.progress import log
from woodlight.core.sample import Sample
from woodlight.core.settings import data_settings
from woodlight.core.weights import SHIPPED, Card, read_card, weights_files
from woodlight.data.dataset import Dataset
from woodlight.data.loading import load_dataset
from woodlight.inference.optics import Optics
from woodlight.inference.predict import file_names
from woodlight.inference.runtimes import open_scanner
from woodlight.inference.scanner import Scanner
from woodlight.labelling.findings import FLOOR, Finding, compare
from woodlight.labelling.folds import cross_validated
from woodlight.labelling.page import write_page

_FOLDS = 3


@dataclass(frozen=True)
class Review:
    dataset: Dataset
    findings: list[Finding]  # worst first
    page: Path

    def records(self) -> list[dict[str, Any]]:
        """`bbox` is the label's box or, where a label is missing, the model's."""
        paths, classes = [sample.path for sample in self.dataset.samples], self.dataset.classes
        names, records = dict(zip(paths, file_names(paths), strict=True)), []
        for finding in self.findings:
            label, model = (next(iter(b.rounded().records(classes)), None) for b in (finding.label, finding.model))
            records.append(
                {
                    "file_name": names[finding.sample.path],
                    "kind": finding.kind,
                    "bbox": (label or model or {})["bbox"],
                    "score": round(finding.score, 4),
                    "category": label and label["category"],
                    "model": model,
                    "seen": finding.seen,
                }
            )
        return records


def review_labels(
    data: StrPath,
    weights: StrPath | None = None,
    out: StrPath | None = None,
    *,
    folds: int | None = None,
    epochs: int | None = None,
    mm_per_px: Scale | None = None,
    direction: str | None = None,
    scanner: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    runtime: str = "auto",
    trust: str | None = None,
) -> Review:
    """Compare each label with weights that were not trained on it, and write a page of the findings to `out`.

    By default, only the images that `weights` have seen are cross-validated. `folds` does so for all, or 0 for none.
    """
    if folds not in (None, 0, *range(2, 21)) or epochs is not None and epochs < 1:
        raise WoodlightError("--folds must be 0, or from 2 to 20, and --epochs at least 1")
    if out and Path(out).suffix.lower() not in (".html", ".htm"):
        raise WoodlightError(f"{out}: the name must end in .html")
    optics, dataset = Optics.of(mm_per_px, direction, scanner), load_dataset(data_settings(data, settings))
    page = Path(out) if out else cache_folder("reviews") / f"{digest(str(Path(data).resolve()))}.html"
    check_outputs([page], [*weights_files(weights), scanner, *dataset.files])
    dataset.require_sound(splits_matter=False)
    if not dataset.samples:
        raise WoodlightError(f"{data}: holds no images that can be used")
    findings: list[Finding] = []
    for samples, judge in _judges(dataset, open_scanner(weights, runtime, trust), folds, epochs, runtime):
        judge.optics, judge.refuses_shapes = optics, False
        detections = judge.all_files([sample.path for sample in samples], FLOOR, "Reviewing")
        if seen := {sample.path for sample in _seen(samples, judge.card)}:
            log.warning(
                f"note: the weights that judge {len(seen):,} of the images have seen them, and may hide their "
                f"errors; --folds {_FOLDS} trains weights that have not"
            )
        found_here = compare(samples, dataset.classes, detections, judge.card)
        findings += [replace(finding, seen=finding.sample.path in seen) for finding in found_here]
    review = Review(dataset, sorted(findings, key=lambda finding: -finding.score), page)
    write_page(page, dataset, review.findings, review.records())
    return review


def _seen(samples: list[Sample], card: Card) -> list[Sample]:
    return [sample for sample in samples if card.has_seen(sample.digest)]


def _judges(
    dataset: Dataset, given: Scanner, folds: int | None, epochs: int | None, runtime: str
) -> Iterator[tuple[list[Sample], Scanner]]:
    """Each sample once, with the model that judges it."""
    samples, shipped = dataset.samples, read_card(SHIPPED)
    known = {sample.path for sample in _seen(samples, shipped)}
    if folds:
        for part, trained in cross_validated(dataset, folds, None if known else SHIPPED, given.card.width, epochs):
            yield part, open_scanner(trained, runtime)
        return
    seen = set() if folds == 0 else {sample.path for sample in _seen(samples, given.card)}
    if given.card.seen == shipped.seen:
        seen = set()
    if rest := [sample for sample in samples if sample.path not in seen]:
        yield rest, given
    # The shipped weights were trained on VSB's frames too, but from VSB's own labels, and not from these.
    if public := [sample for sample in samples if sample.path in seen and sample.path in known]:
        yield public, open_scanner(SHIPPED, runtime)
    if own := seen - known:
        log.info(f"The weights have seen {len(own):,} of these images, so new ones are trained without them")
        others = replace(dataset, samples=[sample for sample in samples if sample.path not in known])
        for part, trained in cross_validated(others, _FOLDS, SHIPPED, given.card.width, epochs):
            if part := [sample for sample in part if sample.path in own]:
                yield part, open_scanner(trained, runtime)
