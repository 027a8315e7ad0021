"""Whether one variant beats another: an interval that covers both the choice of wood and the seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from woodlight.evaluation.matching import Matches

RESAMPLES = 1000


@dataclass(frozen=True)
class Resampled:
    """A variant's mAP50 per seed, and its mean over the seeds on each resample of the boards."""

    seeds: np.ndarray
    resamples: np.ndarray
    boards: int

    @classmethod
    def of(cls, runs: Sequence[Matches]) -> "Resampled":
        """The resamples depend only on the number of boards, so variants on the same wood are paired."""
        boards = runs[0].boards
        draws = np.random.default_rng(0).multinomial(boards, np.full(boards, 1 / boards), RESAMPLES)
        scores = np.array([run.map50(np.vstack([np.ones(boards, int), draws])) for run in runs])
        return cls(scores[:, 0], scores[:, 1:].mean(axis=0), boards)


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float | None = None
    high: float | None = None

    @property
    def verdict(self) -> str:
        if self.low is None or self.high is None:
            return "no verdict"
        return "helps" if self.low > 0 else "hurts" if self.high < 0 else "can't tell"


def difference(variant: Resampled, baseline: Resampled) -> Difference:
    """A 95% t-interval on three variances: of the paired bootstrap over boards, and of each side's seeds.

    A bootstrap over two or three seeds would be far too narrow; Welch and Satterthwaite's degrees of freedom
    account for how few they are. With one seed or one board there is no interval.
    """
    mean = float(variant.seeds.mean() - baseline.seeds.mean())
    freedoms = np.array([len(variant.seeds), len(baseline.seeds), variant.boards]) - 1
    if freedoms.min() < 1:
        return Difference(mean)
    over_boards = np.nanvar(variant.resamples - baseline.resamples) * variant.boards / (variant.boards - 1)
    variances = np.array([*(side.seeds.var(ddof=1) / len(side.seeds) for side in (variant, baseline)), over_boards])
    if not variances.any():
        return Difference(mean, mean, mean)
    freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
    reach = float(stdtrit(freedom, 0.975) * np.sqrt(variances.sum()))
    return Difference(mean, mean - reach, mean + reach)
