"""Where labels and a model's detections disagree, and how likely it is that the label is wrong."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from woodlight.core.classes import class_key
from woodlight.core.detections import Detections, intersection, iou, one_per_defect, to_xywh
from woodlight.core.errors import WoodlightError
from woodlight.core.progress import log
from woodlight.core.sample import Sample
from woodlight.core.weights import Card

FLOOR = 0.005
LEAST_SCORE = 0.02
_SAME_PLACE, _TOUCHING = 0.5, 0.1  # IoU
_FAINT, _CLEAR = 0.03, 0.1  # detection scores
_LEAST_VOTES = 10  # Fewer boxes on a class that the model knows by name are its own mistakes.
_USUAL_SCORE = 0.53  # the median on labelled defects, of the weights that the coefficients were fitted for


@dataclass(frozen=True)
class Finding:
    sample: Sample
    kind: str
    score: float
    label: Detections  # the box in question; empty for a missing label
    model: Detections  # the model's box there, if it has one
    seen: bool = False  # whether the weights that judged it were trained or validated on this image


def _likelihood(logit: float) -> float:
    return 1 / (1 + math.exp(-logit))


def _support(overlap: np.ndarray, scores: np.ndarray) -> float:
    """The best score at a box. It fades as the detection lies further off."""
    return float((scores * (overlap / _SAME_PLACE).clip(max=1) ** 2).max(initial=0))


def _disagreements(
    sample: Sample, groups: np.ndarray, found: Detections, gain: float, recall: np.ndarray
) -> Iterator[Finding]:
    """The coefficients are logistic regressions, fitted on validation frames of which a tenth were spoiled."""
    truth, defects = sample.truth, one_per_defect(found, _FAINT / gain)
    scores, sure = (gain * found.scores).clip(max=1), (gain * defects.scores).clip(max=1)
    overlaps = iou(truth.boxes, defects.boxes)
    claimed = overlaps.max(axis=0, initial=0)
    unlabelled = claimed < _TOUCHING
    for row, group in enumerate(groups[truth.labels]):
        if group < 0:
            continue
        near, same = iou(truth.boxes[[row]], found.boxes)[0], found.labels == group
        own, other = (math.log(_support(near[rows], scores[rows]) + FLOOR) for rows in (same, ~same))
        # A defect that another label fits better is not this label's.
        pull = sure * (overlaps[row] >= claimed) * (overlaps[row] / _TOUCHING).clip(max=1)
        pull *= np.where(defects.labels == group, 1, 0.5) * (overlaps[row] > 0.02)
        best = [int(pull.argmax())] if pull.any() else []
        fit, odds = overlaps[row, best].max(initial=0), {}
        if fit >= _SAME_PLACE:
            odds["wrong class"] = _likelihood(1.8 * other - 1.3 * own - 4.8) * (other > own)
        if best and sure[best[0]] > _CLEAR:
            odds["misplaced"] = _likelihood(6.4 * sure[best[0]] + _misfit(truth.boxes[[row]], defects.boxes[best]))
            unlabelled[best] = False
        if not odds:  # Of a class that the model often misses, its silence says little.
            silence = _likelihood(-2.6 * max(own, other) - 12.8) * recall[truth.labels[row]]
            twin = np.delete(iou(truth.boxes[[row]], truth.boxes)[0], row).max(initial=0)
            odds["spurious"] = max(silence, _likelihood(20 * twin - 13))
        kind = max(odds, key=odds.__getitem__)
        yield Finding(sample, kind, float(odds[kind]), truth[[row]], defects[best])
    for row in np.flatnonzero(unlabelled).tolist():
        # A model that hesitates between classes may still be sure that there is a defect.
        near = iou(defects.boxes[[row]], found.boxes)[0]
        total = sum(_support(near[found.labels == c], scores[found.labels == c]) for c in set(found.labels[near > 0]))
        yield Finding(sample, "missing", _likelihood(15.5 * min(total, 1) - 9.4), truth[:0], defects[[row]])


def _misfit(label: np.ndarray, model: np.ndarray) -> float:
    """People and models often differ on how far a defect reaches. One box then holds the other, in another shape."""
    (width, height), (other_width, other_height) = (to_xywh(box)[0, 2:].clip(min=1) for box in (label, model))
    held = intersection(label, model).item() / min(width * height, other_width * other_height)
    reshaped = min(1, abs(math.log(width * other_height / (height * other_width))))
    return 6.3 - 14 * iou(label, model).item() - 6.7 * held - 2.7 * reshaped


def compare(samples: list[Sample], classes: list[str], detections: list[Detections], card: Card) -> list[Finding]:
    """The findings of one model. Its boxes take the numbers of the data's classes."""
    groups, numbers = _shared_classes(samples, classes, detections, card)
    detections = [replace(d, labels=numbers[d.labels])[numbers[d.labels] >= 0] for d in detections]
    labels = np.concatenate([sample.truth.labels for sample in samples])
    support = np.array(
        [
            _support(overlap, found.scores)
            for sample, found in zip(samples, detections, strict=True)
            for overlap in iou(sample.truth.boxes, found.boxes)
        ]
    )
    # Weights differ in how high their scores run. A few made-up labels steady both estimates on little data.
    gain = _USUAL_SCORE / float(np.median([*support[support > _FAINT], *[_USUAL_SCORE] * 5]))
    recall = (np.bincount(labels, gain * support > _CLEAR, len(classes)) + 2) / (
        np.bincount(labels, None, len(classes)) + 2
    )
    if len(labels) >= 20 and (share := np.mean(support > _CLEAR)) < 0.6:
        log.warning(
            f"note: the weights find only {share:.0%} of the labelled defects; "
            "--folds 3 trains on your own, and --epochs sets how long"
        )
    return [
        finding
        for sample, found in zip(samples, detections, strict=True)
        for finding in _disagreements(sample, groups, found, gain, recall)
        if finding.score >= LEAST_SCORE
    ]


def _shared_classes(
    samples: list[Sample], classes: list[str], detections: list[Detections], card: Card
) -> tuple[np.ndarray, np.ndarray]:
    """For each of the data's classes, and each of the model's, the data's class that it counts as, or -1.

    Classes match by name. A model's class that the data lacks counts as the class that its boxes are mostly labelled.
    """
    rename = {class_key(old): class_key(new) for old, new in card.rename.items()}
    known = list(map(class_key, card.classes))
    keys = [key if key in known else rename.get(key, key) for key in map(class_key, classes)]
    numbers = np.array([keys.index(key) if key in keys else -1 for key in known])
    votes, sightings = Counter[tuple[int, int]](), Counter[int]()
    for sample, found in zip(samples, detections, strict=True) if (numbers < 0).any() else ():
        sure = one_per_defect(found, card.threshold)
        rows, columns = np.nonzero(iou(sure.boxes, sample.truth.boxes) >= _SAME_PLACE)
        votes.update(zip(sure.labels[rows].tolist(), sample.truth.labels[columns].tolist(), strict=True))
        sightings.update(sure.labels.tolist())
    for (own, labelled), count in votes.most_common():
        least = _LEAST_VOTES if keys[labelled] in known else 1
        if numbers[own] < 0 and count >= least and 4 * count > sightings[own]:  # Or else it is not labelled at all.
            numbers[own] = keys.index(keys[labelled])
            log.info(f"The weights' {card.classes[own]} counts as {classes[labelled]}")
    groups = np.array([first if (first := keys.index(key)) in numbers else -1 for key in keys], int)
    if not (groups >= 0).any():
        raise WoodlightError(
            f"the weights find none of {', '.join(classes[:10])}; give other --weights, or train on it with --folds 3"
        )
    if unjudged := [name for name, group in zip(classes, groups, strict=True) if group < 0]:
        log.warning(f"note: the weights do not know {', '.join(unjudged)}, so those labels are not reviewed")
    return groups, numbers
