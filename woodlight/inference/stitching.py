"""Detections of overlapping tiles to those of the whole board: one box per defect."""

from collections.abc import Sequence

import numpy as np

from woodlight.core.detections import Detections, iou, transpose

_EDGE = 4
_SAME_IOU = 0.4
_WEAKEST_PART = 0.25
_RUNNING_ASPECT = 2.5
_RUNNING_LENGTH = 0.4
_RUNNING_GAP = 0.05


def stitch(tiles: Sequence[Detections], tops: Sequence[int], tile: int, frame: int) -> Detections:
    """`tile` is the tiles' length, and `frame` that of the frames that the network was trained on."""
    if len(tiles) == 1 and tile <= 1.25 * frame:
        return tiles[0]
    return _join_running(_merged(tiles, tops, tile), frame).ranked()


def stitch_across(tiles: Sequence[Detections], lefts: Sequence[int], tile: int) -> Detections:
    """For tiles that lie side by side, on a board that is wider than the network takes."""
    merged = _merged([found.at(transpose(found.boxes)) for found in tiles], lefts, tile)
    return merged.at(transpose(merged.boxes))


def _merged(tiles: Sequence[Detections], tops: Sequence[int], tile: int) -> Detections:
    done, current = [], tiles[0]
    for found, top, previous in zip(tiles[1:], tops[1:], tops, strict=False):
        behind = current.boxes[:, 3] <= top
        done.append(current[behind])
        current = _across_seam(current[~behind], found.at(found.boxes + [0, top, 0, top]), top, previous + tile)
    return Detections.joined([*done, current])


def _across_seam(upper: Detections, lower: Detections, start: int, end: int) -> Detections:
    """Both tiles show the rows from `start` to `end`. Two boxes are one defect if they agree within those rows."""
    limits = [-np.inf, start, -np.inf, start], [np.inf, end, np.inf, end]
    agreement = iou(upper.boxes.clip(*limits), lower.boxes.clip(*limits)) * (upper.labels[:, None] == lower.labels)
    cut_below, cut_above = upper.boxes[:, 3] > end - _EDGE, lower.boxes[:, 1] < start + _EDGE
    # A box that its tile cuts, and that the other tile holds with room to spare, is the other tile's to judge.
    keep_upper = ~(cut_below & (upper.boxes[:, 1] > (start + end) / 2))
    keep_lower = ~(cut_above & (lower.boxes[:, 3] < (start + end) / 2))
    agreement *= keep_upper[:, None] & keep_lower
    boxes, scores = upper.boxes.copy(), upper.scores.copy()
    for i in np.argsort(-upper.scores):
        matches = np.flatnonzero((agreement[i] >= _SAME_IOU) & keep_lower)
        if len(matches):
            j = matches[lower.scores[matches].argmax()]
            keep_lower[j] = False
            if cut_below[i] or cut_above[j]:
                boxes[i] = _union(boxes[i], lower.boxes[j])
            elif lower.scores[j] > scores[i]:
                boxes[i] = lower.boxes[j]
            scores[i] = max(scores[i], lower.scores[j])
    return Detections.joined([Detections(boxes, upper.labels, scores)[keep_upper], lower[keep_lower]])


def _join_running(found: Detections, frame: int) -> Detections:
    """A network sees no further than a frame, so pith or a long crack comes as a chain of slender boxes."""
    found = found[np.argsort(found.boxes[:, 1], kind="stable")]
    boxes, scores, kept = found.boxes.copy(), found.scores.copy(), np.ones(len(found), bool)
    widths, lengths = (found.boxes[:, 2:] - found.boxes[:, :2]).T
    chains: dict[int, np.ndarray] = {}  # the row that holds a chain, and the chain's last link
    for row in np.flatnonzero(lengths >= np.maximum(_RUNNING_ASPECT * widths, _RUNNING_LENGTH * frame)).tolist():
        link = found.boxes[row]
        chains = {head: last for head, last in chains.items() if boxes[head, 3] + _RUNNING_GAP * frame >= link[1]}
        for head, last in chains.items():
            shared = min(link[2], last[2]) - max(link[0], last[0])
            alike = min(scores[head], scores[row]) >= _WEAKEST_PART * max(scores[head], scores[row])
            if (
                found.labels[head] == found.labels[row]
                and alike
                and shared >= 0.5 * min(widths[row], last[2] - last[0])
            ):
                chains[head] = link if link[3] > last[3] else last
                boxes[head], scores[head], kept[row] = _union(boxes[head], link), max(scores[[head, row]]), False
                break
        else:
            chains[row] = link
    return Detections(boxes, found.labels, scores)[kept]


def _union(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([np.minimum(a[:2], b[:2]), np.maximum(a[2:], b[2:])])
