"""A discount that is a parameter. R_o and M_o are then power series in γ, whose coefficients are found once.

R_o(s) = Σ_i γ^i E[ r_i ]        M_o(s,s') = Σ_k γ^k P(it ends in s' after k steps)
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse

from bihrl.model.io.labels import Labels
from bihrl.model.kernels.tables import Series, Tables
from bihrl.model.options.models import OptionModel, undiscounted_steps
from bihrl.model.solvers.layout import feature_columns
from bihrl.model.support.arrays import Ints, compressed, starts_of
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.tasks import Tasks, Worlds

type _Worlds = Sequence[tuple[MDP, Mapping[int, OptionModel]]]  # unfolded, in the order of the tables

NOMINAL_DISCOUNT = 0.99  # in place of 1 or of none; only a go-to option with a β of its own acts on it


def discounted(mdp: Worlds) -> Worlds:
    """Replace a discount of 1, which makes states dead that are not under any other."""
    tasks = Tasks(mdp)
    bases = [base if base.discount < 1 else base.with_discount(NOMINAL_DISCOUNT) for base in tasks.bases]
    worlds = [
        world if world.discount < 1 else world.with_base(bases[number])
        for world, number in zip(tasks.mdps, tasks.base_number, strict=True)
    ]
    return dict(zip(tasks.names, worlds, strict=True)) if tasks.named else worlds[0]


def discount_series(tables: Tables, worlds: _Worlds, feature_names: Labels, option_names: Labels) -> Series:
    """Expand each number of `tables.choices`."""
    numbering = _numbering(tables)
    first_exit = 1 + len(feature_names)
    numbers, powers, coefficients = [], [], []
    for mdp, choice, step, expected in _steps_of_choices(tables, worlds, option_names):
        columns = np.concatenate(
            [[0], 1 + feature_columns(mdp, feature_names), first_exit + np.arange(len(mdp.states))]
        )
        if (entries := expected.tocoo()).nnz:
            numbers.append(numbering[choice[entries.row], columns[entries.col]])
            powers.append(step + (columns[entries.col] >= first_exit))
            coefficients.append(entries.data)
    power = np.concatenate(powers)
    shape = numbering.nnz + 1, power.max() + 1
    terms = sparse.csr_array((np.concatenate(coefficients), (np.concatenate(numbers), power)), shape)
    return Series(*compressed(terms[1:]), int(shape[1]))  # row 0 is of entries so small that the tables left them out


def _numbering(tables: Tables) -> sparse.csr_array:
    """Return [choice, base reward | feature | state], with each entry's place in the series, from 1."""
    choices = tables.choices
    n_rows = len(choices.base_reward)
    first = 1 + starts_of([n_rows, len(choices.feature_index), len(choices.exit_state)])
    blocks = [
        (np.zeros(n_rows, int), np.arange(n_rows + 1), 1),
        (choices.feature_index, choices.feature_start, tables.n_features),
        (choices.exit_state, choices.exit_start, len(tables.place)),
    ]
    parts = [
        sparse.csr_array((first[at] + np.arange(len(column)), column, start), (n_rows, width))
        for at, (column, start, width) in enumerate(blocks)
    ]
    return sparse.hstack(parts, "csr")


def _steps_of_choices(
    tables: Tables, worlds: _Worlds, option_names: Labels
) -> Iterator[tuple[MDP, Ints, int, sparse.csr_array]]:
    """Give a world, some of its choices, the number of a step, and what they expect of that step."""
    state_start = starts_of([len(mdp.states) for mdp, _ in worlds])
    for number, (mdp, models) in enumerate(worlds):
        first, stop = state_start[number : number + 2]
        pairs = mdp.pairs
        actions = sparse.hstack(
            [sparse.csr_array(pairs.base_reward[:, None]), pairs.features, pairs.transitions], "csr"
        )
        yield mdp, np.arange(tables.pair_start[first], tables.pair_start[stop]), 0, actions
        starting = np.arange(tables.option_start[first], tables.option_start[stop])
        for option, model in models.items():
            choice = starting[tables.choices.label[starting] == option]
            try:
                yield from ((mdp, choice, *step) for step in enumerate(undiscounted_steps(model, mdp)))
            except InputError as error:
                raise InputError(f"option {option_names[option]!r}: {error}") from None
