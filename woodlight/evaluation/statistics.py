"""Whether one variant beats another: an interval that covers both the choice of wood and the seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from woodlight.evaluation.matching import Matches

RESAMPLES = 1000


@dataclass(frozen=True)
class Resampled:
    """A variant's mAP50, as the mean over its seeds, on each resample of the boards."""

    resamples: np.ndarray
    boards: int

    @classmethod
    def of(cls, runs: Sequence[Matches]) -> "Resampled":
        """The resamples depend only on the number of boards, so variants on the same wood are paired."""
        boards = runs[0].boards
        draws = np.random.default_rng(0).multinomial(boards, np.full(boards, 1 / boards), RESAMPLES)
        return cls(np.mean([run.map50(draws) for run in runs], axis=0), boards)

    def variance_against(self, other: "Resampled") -> float:
        """How much the difference between two variants varies with the choice of boards."""
        return float(np.nanvar(self.resamples - other.resamples)) * self.boards / max(1, self.boards - 1)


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


def difference(variant: Sequence[float], baseline: Sequence[float], over_boards: float, boards: int) -> Difference:
    """A 95% t-interval on three variances: of the paired bootstrap over boards, and of each side's seeds.

    A bootstrap over two or three seeds would be far too narrow; Welch and Satterthwaite's degrees of freedom
    account for how few they are. With one seed or one board there is no interval.
    """
    mean = float(np.mean(variant) - np.mean(baseline))
    freedoms = np.array([len(variant), len(baseline), boards]) - 1
    if freedoms.min() < 1:
        return Difference(mean)
    variances = np.array([*(np.var(seeds, ddof=1) / len(seeds) for seeds in (variant, baseline)), over_boards])
    if not variances.any():
        return Difference(mean, mean, mean)
    freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
    reach = float(stdtrit(freedom, 0.975) * np.sqrt(variances.sum()))
    return Difference(mean, mean - reach, mean + reach)
