"""An experiment's worlds and options, matched by name and laid out as the kernels' tables."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bihrl.model.kernels.tables import Jobs, World
from bihrl.model.options.models import OptionModel, option_model
from bihrl.model.options.option import Option
from bihrl.model.support.arrays import Ints, starts_of
from bihrl.model.support.graphs import reachable_from
from bihrl.model.support.labels import coordinate, require_distinct, unknown
from bihrl.model.support.limits import MAX_OPTION_ENTRIES, MAX_OPTIONS, MAX_TABLE_ENTRIES, require_within
from bihrl.model.worlds.mdp import MDP

type Worlds = MDP | Mapping[Any, MDP]
type Options = Iterable[Option] | Mapping[Any, Iterable[Option]]


def coords(mdp: Worlds, options: Options = ()) -> dict[str, list[int] | list[str]]:
    """Return the coordinates of θ and ω, for ``pm.Model(coords=...)``.

    Parameters
    ----------
    mdp : MDP, or a mapping from task to MDP
    options : sequence of Option, or a mapping from task to such a sequence

    Returns
    -------
    dict
        ``"feature"`` and ``"option"``, each in order of first appearance. Labels that are neither all integers nor all
        text, such as tuples, become text, so that results can be saved.
    """
    tasks = Tasks(mdp, options)
    return {"feature": coordinate(tasks.feature_names), "option": coordinate(tasks.option_names)}


class Tasks:
    """One world or several, which share one θ and one ω."""

    def __init__(self, mdp: Worlds, options: Options) -> None:
        self.named = isinstance(mdp, Mapping)
        by_task: Mapping[Hashable, MDP] = mdp if isinstance(mdp, Mapping) else {None: mdp}
        if not by_task or not all(isinstance(world, MDP) for world in by_task.values()):
            raise ValueError("mdp must be an MDP, or a mapping from each task to one")
        self.names, self.mdps = tuple(by_task), tuple(by_task.values())
        self._number = {name: number for number, name in enumerate(self.names)}
        if isinstance(options, Mapping):
            if not self.named:
                raise ValueError("options can be a mapping by task only if mdp is one too")
            # A goal task is keyed by (task, goal), and takes its task's options.
            owners = [name[0] if name not in options and isinstance(name, tuple) else name for name in self.names]
            if strays := [task for task in options if task not in owners]:
                raise ValueError(f"options: {unknown('task', strays[0], owners)}")
            self.options = [_as_options(options.get(task, ())) for task in owners]
        else:
            self.options = [_as_options(options)] * len(self.names)
        self.feature_names = tuple(dict.fromkeys(name for world in self.mdps for name in world.feature_names))
        self.option_names = tuple(dict.fromkeys(option.name for own in self.options for option in own))
        self.state_offset = starts_of([len(world.states) for world in self.mdps])

    def number_of(self, task: Hashable, goal: Hashable = None) -> int:
        """Return the place of a trajectory's world. With a single world, its task is only a note."""
        keys = [(task, goal), (None, goal), task] if self.named else [None]
        number = next((self._number[key] for key in keys if key in self._number), None)
        if goal is not None and (number is None or self.mdps[number].goal != goal):
            raise ValueError(
                f"no world has its goal {goal!r}; pass bihrl.goal_tasks(mdp, trajectories, reward=...) as mdp"
            )
        if number is None:
            raise ValueError(unknown("task", task, self.names))
        return number

    @cached_property
    def world(self) -> World:
        """The tables of all tasks, side by side."""
        for mdp in self.mdps:
            mdp._require_values()
        return self.tables()

    def tables(self) -> World:
        """Build `world`, even where it has no values until a goal is added."""
        option_number = {name: number for number, name in enumerate(self.option_names)}
        self._require_within_limits()
        models, n_entries = [], 0
        for task, own in enumerate(self.options):
            for option in own:
                models.append((task, option_number[option.name], model := self._model(task, option)))
                n_entries += model.exits.nnz + model.features.nnz
                require_within(n_entries, 4 * MAX_OPTION_ENTRIES, "entries in the options' models", "use fewer options")
        pairs, offset, n_states = [mdp._pairs for mdp in self.mdps], self.state_offset, self.state_offset[-1]
        pair_state = np.concatenate([own.state + offset[task] for task, own in enumerate(pairs)])
        option_state = np.concatenate([pair_state[:0], *(model.start + offset[task] for task, _, model in models)])
        order = np.concatenate([np.arange(len(pair_state)), len(pair_state) + np.argsort(option_state, stable=True)])

        feature_number = {name: number for number, name in enumerate(self.feature_names)}
        feature_columns = [np.array([feature_number[name] for name in mdp.feature_names], int) for mdp in self.mdps]
        state_columns = [np.arange(offset[task], offset[task + 1]) for task in range(len(self.mdps))]
        label = [own.action for own in pairs] + [np.full(len(model.start), option) for _, option, model in models]
        base_reward = [own.base_reward for own in pairs] + [model.base_reward for *_, model in models]
        features = [(task, own.features) for task, own in enumerate(pairs)]
        features += [(task, model.features) for task, _, model in models]
        exits = [(task, float(mdp.discount) * mdp._pairs.transitions) for task, mdp in enumerate(self.mdps)]
        exits += [(task, model.exits) for task, _, model in models]
        successors = [(task, own.transitions) for task, own in enumerate(pairs)]
        tables: list[Any] = [
            starts_of(np.bincount(pair_state, minlength=n_states)),
            starts_of(np.bincount(option_state, minlength=n_states)) + len(pair_state),
            np.concatenate([mdp._block for mdp in self.mdps]),
            np.concatenate(label)[order],
            np.concatenate(base_reward)[order],
            *_arrays_of(_stack(features, feature_columns, len(self.feature_names))[order]),
            *_arrays_of(_stack(exits, state_columns, n_states)[order]),
            *_arrays_of(_stack(successors, state_columns, n_states)),
            *self._keys(),
            *self._phase_tables(models),
        ]
        return World(*tables)

    def whole_job(self) -> Jobs:
        """Plan for every state of the only task."""
        zeros = np.zeros(len(self.mdps[0].states), np.int64)
        return self.jobs(zeros, zeros, np.arange(len(zeros)))

    def jobs(
        self, task: Ints, group: Ints, first_state: Ints, subject: Ints | None = None, first_alike: Ints | None = None
    ) -> Jobs:
        """Plan once for each distinct (group, task), over the states that its trajectories' starts can reach."""
        distinct, job = np.unique(np.column_stack([group, task]), axis=0, return_inverse=True)
        member, member_start = np.argsort(job, stable=True), starts_of(np.bincount(job))
        regions: dict[bytes, int] = {}
        region = []
        for own_task, start, stop in zip(distinct[:, 1], member_start[:-1], member_start[1:], strict=True):
            mdp = self.mdps[own_task]
            starts = np.bincount(first_state[member[start:stop]], minlength=len(mdp.states)) > 0
            states = mdp._planning_order[reachable_from(mdp._valued_in._graph, starts)[mdp._planning_order]]
            region.append(regions.setdefault((states + self.state_offset[own_task]).tobytes(), len(regions)))
        region_states = [np.frombuffer(states, np.int64) for states in regions]
        subject = np.arange(len(task)) if subject is None else subject
        return Jobs(
            distinct[:, 0].copy(),
            np.array([self.mdps[own_task].discount for own_task in distinct[:, 1]], np.float64),
            np.array([not self.mdps[own_task]._options_see_goal for own_task in distinct[:, 1]], bool),
            self.state_offset[distinct[:, 1]],
            np.array(region, np.int64),
            starts_of([len(states) for states in region_states]),
            np.concatenate([first_state[:0], *region_states]),
            member_start,
            member,
            job.astype(np.int64),
            subject,
            np.argsort(subject, stable=True),
            np.arange(len(task)) if first_alike is None else first_alike,
            first_state,
        )

    def _keys(self) -> tuple[Ints, Ints]:
        """Give the states, and the actions of the pairs, numbers that follow their labels across tasks."""
        state_key, action_key = dict[Hashable, int](), dict[Hashable, int]()
        keys = {
            base: (_numbered(base.states, state_key), _numbered(base.actions, action_key))
            for base in dict.fromkeys(mdp._base or mdp for mdp in self.mdps)
        }
        return (
            np.concatenate([keys[mdp._base or mdp][0] for mdp in self.mdps]),
            np.concatenate([keys[mdp._base or mdp][1][mdp._pairs.action] for mdp in self.mdps]),
        )

    def _require_within_limits(self) -> None:
        require_within(len(self.option_names), MAX_OPTIONS, "options")
        # Each option holds a policy by pair and a few numbers by state in every task, and the tables copy them.
        per_option = sum(2 * len(mdp._pairs.state) + 12 * len(mdp.states) for mdp in self.mdps)
        what = (
            f"table entries for {len(self.option_names):,} options over {self.state_offset[-1]:,} states in all tasks"
        )
        require_within(len(self.option_names) * per_option, MAX_TABLE_ENTRIES, what, "use fewer options or tasks")

    def _model(self, task: int, option: Option) -> OptionModel:
        where = f"task {self.names[task]!r}: " if self.named else ""
        if option.name in self.mdps[task]._action_number:
            raise ValueError(f"{where}option {option.name!r} has the name of an action; give it another")
        try:
            return option_model(option, self.mdps[task])
        except ValueError as error:
            raise ValueError(f"{where}{error}") from None

    def _phase_tables(
        self, models: Sequence[tuple[int, int, OptionModel]]
    ) -> tuple[Ints, Ints, np.ndarray, np.ndarray]:
        own_next_phase = {option: model.behaviour.next_phase for _, option, model in models}
        phase_start = starts_of([len(own_next_phase[option]) for option in range(len(self.option_names))])
        pair_offset = starts_of([len(mdp._pairs.state) for mdp in self.mdps])
        next_phase = np.zeros(phase_start[-1], np.int64)
        policy = np.zeros((pair_offset[-1], phase_start[-1]))
        termination = np.ones((self.state_offset[-1], phase_start[-1]))
        for task, option, model in models:
            if not np.array_equal(model.behaviour.next_phase, own_next_phase[option]):
                raise ValueError(
                    f"option {self.option_names[option]!r} must be a policy in every task, or a sequence of one length"
                )
            phases = slice(phase_start[option], phase_start[option + 1])
            next_phase[phases] = phases.start + model.behaviour.next_phase
            policy[pair_offset[task] : pair_offset[task + 1], phases] = model.behaviour.policy.T
            termination[self.state_offset[task] : self.state_offset[task + 1], phases] = model.behaviour.termination.T
        return phase_start, next_phase, policy, termination


def _as_options(given: Iterable[Option]) -> tuple[Option, ...]:
    options = tuple(given) if isinstance(given, Iterable) else None
    if options is None or not all(isinstance(option, Option) for option in options):
        raise ValueError("options must be a sequence of Option; pass () for none")
    require_distinct([option.name for option in options], "the options' names")
    return options


def _numbered(labels: Sequence[Hashable], number: dict[Hashable, int]) -> Ints:
    return np.array([number.setdefault(label, len(number)) for label in labels], np.int64)


def _stack(tables: Sequence[tuple[int, sparse.csr_array]], columns: Sequence[Ints], width: int) -> sparse.csr_array:
    """Stack (task, table) rows, moving each table's columns to where its task's belong."""
    moved = [
        sparse.csr_array((table.data, columns[task][table.indices], table.indptr), (table.shape[0], width))
        for task, table in tables
    ]
    return sparse.vstack(moved, "csr")


def _arrays_of(table: sparse.csr_array) -> tuple[Ints, Ints, np.ndarray]:
    table.eliminate_zeros()
    table.sort_indices()
    return table.indptr.astype(np.int64), table.indices.astype(np.int64), np.ascontiguousarray(table.data, np.float64)
