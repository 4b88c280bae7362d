"""Which ranks a quantile picks, for each number of cells that a window may hold."""

from typing import NamedTuple

import numpy as np

from jaxshape._rolling.types import Statistic


class RankTables(NamedTuple):
    """Each table has an entry for each of some counts of cells."""

    ranks: list[np.ndarray]  # one, or the two between which the quantile lies
    weight: np.ndarray  # of the second rank


def rank_tables(how: Statistic, counts: np.ndarray) -> RankTables:
    """The tables for groups that hold each of `counts` cells."""
    exact = how.q * np.maximum(counts - 1, 0)
    low, high = np.floor(exact).astype(int), np.ceil(exact).astype(int)
    if how.method == "linear":
        return RankTables([low, high], exact - low)
    if how.method == "midpoint":
        return RankTables([low, high], (high - low) / 2)
    nearest = np.around(exact).astype(int)  # a tie goes to the even rank, as in NumPy
    rank = {"lower": low, "higher": high, "nearest": nearest}[how.method]
    return RankTables([rank], np.zeros_like(exact))
