"""Calls to the model: few, because each has a fixed cost, and of bounded size."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..._chunks import slices
from ..._types import Array, Indices, Matrix, issparse
from ..lines import Lines

#: The most numbers, and the most rows, that are passed to the model at once. The
#: rows are limited too because many models expand each to thousands of numbers.
MAX_CELLS = 2**20
MAX_ROWS = 2**14


@dataclass(frozen=True, eq=False)
class Request:
    """Points of shape (n, c, w), c to a line, and what to do with their scores."""

    line: Indices
    points: Array
    receive: Callable[[Array], None]

    @property
    def size(self) -> int:
        return self.points.shape[0] * self.points.shape[1]


@dataclass(frozen=True, eq=False)
class ModelOnLines:
    """The model's scores at points that are written in the columns of ``lines``."""

    scores: Callable[[Matrix], Array]
    lines: Lines

    @property
    def capacity(self) -> int:
        """The number of points in one call."""
        return max(1, min(MAX_ROWS, MAX_CELLS // self.lines.width))

    def __call__(self, line: Indices, points: Array) -> Array:
        """The scores, of shape (n, K), of one point on each of the given lines."""
        answers: list[Array] = []
        self.serve(
            Request(line[part], points[part, None], answers.append)
            for part in slices(len(line), self.capacity)
        )
        return np.concatenate(answers)[:, 0]

    def serve(self, requests: Iterable[Request]) -> None:
        """Give each request its scores, of shape (n, c, K), pooling small ones."""
        pending: list[Request] = []
        size = 0
        for request in requests:
            if pending and size + request.size > self.capacity:
                self._call(pending)
                pending, size = [], 0
            pending.append(request)
            size += request.size
        if pending:
            self._call(pending)

    def _call(self, requests: list[Request]) -> None:
        blocks = [self.lines.matrix(r.line, r.points) for r in requests]
        # Stacking copies even a lone block, so a model may overwrite its input.
        stack = sparse.vstack if issparse(blocks[0]) else np.concatenate
        scores = np.array(self.scores(stack(blocks)), order="C")
        ends = np.cumsum([request.size for request in requests])
        for request, part in zip(requests, np.split(scores, ends[:-1])):
            request.receive(part.reshape(*request.points.shape[:2], -1))
