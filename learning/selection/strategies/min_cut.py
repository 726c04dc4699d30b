"""Exact minimisation of Σ cost_i·x_i − Σ bond_e·x_start·x_end over x in {0, 1}, for bonds ≥ 0.

The strategy `sfm` states its choice in this form, which is a minimum cut of a graph.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from ....schemas.arrays import Doubles, Indices, Mask

# scipy's maximum_flow wraps around silently past int32, and a residual can be twice a capacity.
_LARGEST_CAPACITY = 2**30 - 1


@dataclass(frozen=True, eq=False)
class CutProblem:
    """A `cost` for choosing each node, and a `bond` that is earned for choosing both ends of an edge."""

    cost: Doubles
    start: Indices
    end: Indices
    bond: Doubles

    def value(self, chosen: Mask) -> float:
        """Return the objective when just these nodes are chosen."""
        return float(self.cost[chosen].sum() - self.bond[chosen[self.start] & chosen[self.end]].sum())

    def priced(self, price: float) -> Self:
        """Return the same problem with `price` added to every cost."""
        return replace(self, cost=self.cost + price)

    def bonds_at(self, counted: Mask) -> Doubles:
        """Return the sum of each node's bonds to the `counted` nodes."""
        size = len(self.cost)
        return np.asarray(
            np.bincount(self.start, self.bond * counted[self.end], size)
            + np.bincount(self.end, self.bond * counted[self.start], size),
            np.float64,
        )

    def given(self, chosen: Mask, free: Mask) -> Self:
        """Return what is left over the free nodes, once the chosen are 1 and all others 0."""
        kept = free[self.start] & free[self.end]
        renumbered = np.cumsum(free) - 1
        cost = (self.cost - self.bonds_at(chosen))[free]
        return type(self)(cost, renumbered[self.start[kept]], renumbered[self.end[kept]], self.bond[kept])

    def solve(self) -> Mask:
        """Return the smallest minimiser. Nodes whose own cost outweighs their bonds are settled before the cut."""
        chosen = self.cost < 0
        free = ~chosen & (self.cost < self.bonds_at(np.ones(len(self.cost), bool)))
        if free.any():
            chosen[free] = self.given(chosen, free)._cut()
        return chosen

    def _cut(self) -> Mask:
        """Return the nodes on the source's side of the minimum cut."""
        size = len(self.cost)
        source, sink, nodes = size, size + 1, np.arange(size)
        lean = self.cost - self.bonds_at(np.ones(size, bool)) / 2
        capacities = np.concatenate([self.bond / 2, self.bond / 2, np.abs(lean)])
        tails = np.concatenate([self.start, self.end, np.where(lean < 0, source, nodes)])
        heads = np.concatenate([self.end, self.start, np.where(lean < 0, nodes, sink)])
        network = sparse.csr_array((capacities, (tails.astype(np.int32), heads.astype(np.int32))), (size + 2, size + 2))
        network.data = np.rint(network.data / max(network.data.max(), 1e-300) * _LARGEST_CAPACITY).astype(np.int32)
        residual = network - maximum_flow(network, source, sink).flow
        residual.eliminate_zeros()
        chosen = np.zeros(size + 2, bool)
        chosen[breadth_first_order(residual, source, return_predecessors=False)] = True
        return chosen[:size]
