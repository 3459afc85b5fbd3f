"""The shares of kinds, summed out exactly by Gauss–Jacobi quadrature.

Given everything else, the probability of n subjects' data is a polynomial of degree n in the shares. So a rule with
enough nodes is exact, and the shares can be replaced by a Categorical variable on those nodes.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph
from scipy.special import roots_jacobi

from bihrl.inference.exact.member_sums import Table
from bihrl.inference.mcmc.populations import parents_of
from bihrl.inference.objective.density import UNCOMPILED
from bihrl.inference.results.kinds import MEMBERSHIP, Relabeller, agreeing_orders
from bihrl.model.distributions.kinds import Kinds, kinds_of
from bihrl.model.distributions.tensors import shape_of
from bihrl.model.runtime.limits import MAX_TABLE_ENTRIES, require_within
from bihrl.model.support.arrays import Floats

NODE = "node_of_shares"


class FiniteShares(NamedTuple):
    """A model with kinds, in which the variable `NODE` picks the shares from `nodes` [node, kind]."""

    model: pm.Model
    kinds: Kinds
    nodes: Floats

    def restored(self, table: Table, original: pm.Model, probability: Floats) -> Table:
        """Give points of this model their shares and `MEMBERSHIP`, under labels that agree."""
        assignment, numbers = self.kinds.assignment, np.arange(self.nodes.shape[1])
        membership = table[MEMBERSHIP] if MEMBERSHIP in table else table[assignment][..., None] == numbers
        table = table | {self.kinds.shares: self.nodes[table[NODE]]}
        if relabeller := Relabeller.of(original):
            orders = agreeing_orders(membership, probability)
            table, membership = relabeller.permuted(table, orders), np.take_along_axis(membership, orders[:, None], 2)
        return table | {MEMBERSHIP: membership, assignment: membership @ numbers}


def with_finite_shares(model: pm.Model) -> FiniteShares | None:
    """Replace the shares, if the model has kinds, their prior is fixed, and nothing but the kinds depends on them."""
    if (kinds := kinds_of(model)) is None:
        return None
    shares, assignment = model[kinds.shares], model[kinds.assignment]
    concentration = shares.owner.op.dist_params(shares.owner)[0]
    children = [term for term in [*model.basic_RVs, *model.potentials] if shares in parents_of(model, term)]
    if rvs_in_graph(concentration) or children != [assignment]:
        return None
    nodes, weights = dirichlet_rule(concentration.eval(**UNCOMPILED), degree=shape_of(assignment)[0] + 1)
    with model.copy() as finite:
        picked = pt.as_tensor(nodes)[pm.Categorical(NODE, weights)]
    return FiniteShares(pm.do(finite, {kinds.shares: picked}), kinds, nodes)


def dirichlet_rule(concentration: Floats, degree: int) -> tuple[Floats, Floats]:
    """Return nodes [node, kind] and weights that give the Dirichlet mean of any polynomial up to this degree.

    Each kind takes a Beta share of what the earlier ones left (stick-breaking), and each of those has its own rule.
    """
    n_nodes = degree // 2 + 1
    require_within(n_nodes ** (len(concentration) - 1) * len(concentration), MAX_TABLE_ENTRIES, "table entries")
    rules = [
        np.transpose(roots_jacobi(n_nodes, concentration[at + 1 :].sum() - 1, own - 1))
        for at, own in enumerate(concentration[:-1])
    ]
    roots, weights = np.moveaxis(np.array(list(product(*rules))), 2, 0)
    taken = (1 + roots) / 2
    left = np.cumprod(np.column_stack([np.ones(len(taken)), 1 - taken]), axis=1)
    return left * np.column_stack([taken, np.ones(len(taken))]), weights.prod(axis=1) / weights.prod(axis=1).sum()
