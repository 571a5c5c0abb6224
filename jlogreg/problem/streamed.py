"""A design that is not in memory: each product is one pass over its batches, made by a Python object."""

from dataclasses import dataclass

import jax
from jax import Array

from jlogreg._terms import static
from jlogreg.problem.design import Design
from jlogreg.problem.host import ask


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Streamed(Design):
    token: Array
    rows: int = static(0)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, self.features + 1

    @property
    def entries(self) -> int:
        return self.rows * self.shape[1]

    @property
    def in_blocks(self) -> bool:
        return True

    def scores(self, theta: Array) -> Array:
        return ask(self.token, "scores", (len(theta), self.rows), theta)

    def pull_back(self, by_row: Array) -> Array:
        return ask(self.token, "pull_back", (len(by_row), self.shape[1]), by_row)

    def squares(self, weights: Array) -> Array:
        return ask(self.token, "squares", (len(weights), self.shape[1]), weights)

    def gram(self, weights: Array) -> Array:
        return ask(self.token, "gram", (len(weights), self.shape[1], self.shape[1]), weights)

    def moments(self, share: Array) -> tuple[Array, Array]:
        mean, square = ask(self.token, "moments", (2, self.features), share)
        return mean, square
