"""Share each step's change among the features that move in it, by Shapley's rule.

The players of a step are those features. A coalition is the point at which its
members have made their move and the others have not.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import comb

from ..._chunks import slices
from ..._types import Array, Indices, Mask
from ..draws import derive, permutations
from ..lines import Lines, ramps
from ..paths import differs
from .calls import ModelOnLines, Request
from .steps import NARROWEST, Steps, Trips

# Among splits, a step is halved if its gains vary from order to order by more than this
# share of the mean step's credits.
_MOST_DOUBT = 0.07


class Credits(NamedTuple):
    """Shares of the change along some lines. A feature may have several on a line."""

    line: Indices
    feature: Indices
    values: Array


@dataclass(frozen=True, eq=False)
class Players:
    """The features that move in N steps, listed step after step."""

    step: Indices  # (n_players,)
    feature: Indices  # (n_players,)
    #: How many players each step has, and where they start in the list.
    count: Indices  # (N,)
    first: Indices  # (N,)
    #: The number, within the step, of the player that moves each column.
    seats: Indices  # (N, w)

    @classmethod
    def of(cls, moving: Mask, line: Indices, lines: Lines) -> "Players":
        """The owners of the columns ``moving``, of shape (N, w), on the given lines."""
        step, column = np.nonzero(moving)
        feature = lines.owners(line[step], column)
        _, leader, player = np.unique(
            step * lines.layout.n_features + feature,
            return_index=True,
            return_inverse=True,
        )
        count = np.bincount(step[leader], minlength=len(line))
        first = np.cumsum(count) - count
        seats = np.zeros(moving.shape, dtype=np.intp)
        seats[step, column] = player - first[step]
        return cls(step[leader], feature[leader], count, first, seats)


class Games(ABC):
    """A table of heights: a row for each game, and a column for each coalition.

    All the games have q players. The first coalition is empty and the last is full,
    so their heights are known already.
    """

    def __init__(self, steps: Steps, step: Indices, q: int, n_coalitions: int) -> None:
        self.steps, self.step, self.q = steps, step, q
        self.table = np.empty((len(step), n_coalitions))
        self.table[:, [0, -1]] = steps.heights(step, steps.scores.take(step, axis=0))

    @abstractmethod
    def members(self, games: slice, coalitions: Indices, seats: Indices) -> Mask:
        """Which columns have moved, of shape (n_games, n_coalitions, w)."""

    @abstractmethod
    def shares(self, power: int = 1) -> Array:
        """What each game adds to its step's mean gains, or to those of a power of them.

        The mean gains, of shape (n_games, q), are the Shapley values.
        """

    def requests(self, players: Players, capacity: int) -> Iterator[Request]:
        """The model calls that fill the table in."""
        unknown = self.table[:, 1:-1]
        n_games, n_unknown = unknown.shape
        for part in slices(n_unknown, capacity):
            coalitions = np.arange(part.start, part.stop) + 1
            for games in slices(n_games, capacity // len(coalitions)):
                step = self.step[games]
                points = np.where(
                    self.members(games, coalitions, players.seats.take(step, axis=0)),
                    self.steps.end.take(step, axis=0)[:, None],
                    self.steps.start.take(step, axis=0)[:, None],
                )
                receive = partial(self._record, unknown[games, part], step)
                yield Request(self.steps.line[step], points, receive)

    def _record(self, cells: Array, step: Indices, scores: Array) -> None:
        cells[:] = self.steps.heights(step, scores)


class Enumerated(Games):
    """One game a step, with every coalition: bit j of its number is player j."""

    def __init__(self, steps: Steps, step: Indices, q: int) -> None:
        super().__init__(steps, step, q, 2**q)

    def members(self, games: slice, coalitions: Indices, seats: Indices) -> Mask:
        return (coalitions[:, None] & (1 << seats)[:, None]) != 0

    def shares(self, power: int = 1) -> Array:
        coalitions, q = np.arange(2**self.q), self.q
        shares = np.empty((len(self.step), q))
        for player in range(q):
            others = coalitions[coalitions & (1 << player) == 0]
            gains = self.table[:, others | (1 << player)] - self.table[:, others]
            weights = 1 / (q * comb(q - 1, np.bitwise_count(others)))
            shares[:, player] = gains**power @ weights
        return shares


class Sampled(Games):
    """One game an order: coalition k is the first k players to move.

    Each order is also played in reverse, which is exact for interactions of pairs.
    """

    def __init__(self, steps: Steps, step: Indices, q: int) -> None:
        group, walk = ramps(steps.n_walks[step])
        step = step[group]
        turns = permutations(derive(steps.keys[step], walk // 2), q)
        backward = steps.backward[step] != (walk % 2 == 1)
        self.turns = np.where(backward[:, None], q - 1 - turns, turns)
        super().__init__(steps, step, q, q + 1)

    def members(self, games: slice, coalitions: Indices, seats: Indices) -> Mask:
        turns = np.take_along_axis(self.turns[games], seats, axis=1)
        return turns[:, None] < coalitions[:, None]

    def shares(self, power: int = 1) -> Array:
        gains = np.take_along_axis(np.diff(self.table), self.turns, axis=1)
        return gains**power / self.steps.n_walks[self.step, None]


def is_enumerated(n_players: Indices, n_walks: Indices, n_exact: Indices) -> Mask:
    """Whether to try every coalition: if asked to, or if sampling saves little."""
    cheap = n_players <= np.log2(1.5 * n_walks * n_players + 1)
    return cheap | (n_players <= n_exact)


def count_coalitions(n_players: Indices, n_walks: Indices, n_exact: Indices) -> Array:
    """The model calls that a step needs, with one for the knot that ends it."""
    exact = is_enumerated(n_players, n_walks, n_exact)
    return np.where(
        exact, 2.0 ** (exact * n_players) - 1, n_walks * (n_players - 1) + 1
    )


def staircase(model: ModelOnLines, trips: Trips) -> Credits:
    """Cut the lines into steps, and give each player its part of its step's change.

    Among splits, a step is halved for as long as the order of its players matters.
    """
    steps = Steps.of(model, trips)
    players, tables = _played(model, steps)
    credits, settled = _mean_gains(steps, players, tables), []
    if not trips.has_splits:
        return credits
    sizes = np.bincount(credits.line, np.abs(credits.values), len(trips.keys))
    limits = _MOST_DOUBT * sizes / trips.n_steps
    while True:
        squares = _mean_gains(steps, players, tables, power=2).values
        doubts = np.bincount(players.step, squares - credits.values**2, len(steps.line))
        is_open = (doubts > limits[steps.line] ** 2) & (steps.spans > NARROWEST)
        settled.append([part[~is_open[players.step]] for part in credits])
        if not is_open.any():
            return Credits(*map(np.concatenate, zip(*settled)))
        steps = steps.halved(model, np.flatnonzero(is_open), 1 + trips.n_steps // 4)
        players, tables = _played(model, steps)
        credits = _mean_gains(steps, players, tables)


def _played(model: ModelOnLines, steps: Steps) -> tuple[Players, list[Games]]:
    """The steps' players, and the heights of their coalitions."""
    players = Players.of(differs(steps.start, steps.end), steps.line, model.lines)
    exact = is_enumerated(players.count, steps.n_walks, steps.n_exact)
    tables = [
        kind(steps, np.flatnonzero(chosen & (players.count == q)), int(q))
        for kind, chosen in [(Enumerated, exact), (Sampled, ~exact)]
        for q in np.flatnonzero(np.bincount(players.count[chosen]))
        if q > 0
    ]
    model.serve(chain(*(games.requests(players, model.capacity) for games in tables)))
    return players, tables


def _mean_gains(
    steps: Steps, players: Players, tables: list[Games], power: int = 1
) -> Credits:
    shares = np.zeros(len(players.step))
    for games in tables:
        listed = players.first[games.step, None] + np.arange(games.q)
        np.add.at(shares, listed.ravel(), games.shares(power).ravel())
    return Credits(steps.line[players.step], players.feature, shares)
