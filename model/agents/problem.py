"""An experiment's tasks and options, matched by name and compiled into the kernels' tables."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from bihrl.model.io.labels import Labels, require_distinct, unknown
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.tables import Dynamics, Tables
from bihrl.model.options.discounting import discount_series, discounted
from bihrl.model.options.learned import Learned, as_coefficients
from bihrl.model.options.models import OptionModel, option_model, passages_through, require_few_passages
from bihrl.model.options.navigation import Subgoals
from bihrl.model.options.option import Option
from bihrl.model.runtime.limits import MAX_OPTION_ENTRIES, MAX_OPTIONS, MAX_TABLE_ENTRIES, require_within
from bihrl.model.solvers.layout import OptionTable, World, build_tables
from bihrl.model.solvers.learned import LearnedOptions, choice_rows, own_world
from bihrl.model.support.arrays import Floats, Ints, compressed, starts_of
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.tasks import Tasks, Worlds

type Options = Iterable[Option] | Mapping[Any, Iterable[Option]]
type GoalFeatures = Mapping[Hashable, ArrayLike] | None

_last_built: WeakKeyDictionary[MDP, tuple[Any, dict[Any, Any]]] = WeakKeyDictionary()


class _Compiled(NamedTuple):
    """A base world with its options' models, and the tasks that share them."""

    base: MDP
    models: dict[int, OptionModel]  # by the option's number
    tasks: list[int]


class Problem(Tasks):
    """Tasks with their options, which share one θ and one ω. The tables are built when first needed.

    `goal_features` are arrays [goal, state] of the first task's world, as in `plan_goals`. With `free_discount`, each
    job has a discount of its own.
    """

    def __init__(
        self, mdp: Worlds, options: Options, goal_features: GoalFeatures = None, *, free_discount: bool = False
    ) -> None:
        super().__init__(discounted(mdp) if free_discount else mdp)
        self.has_free_discount = free_discount
        self.options = self._options_by_task(options)
        self.unfolded = tuple(mdp.unfolded for mdp in self.mdps)
        self.option_names = tuple(dict.fromkeys(option.name for option in self._all_options))
        self.goal_features = [_as_goal_feature(*named, self.mdps[0]) for named in (goal_features or {}).items()]
        self.labels: dict[str, Labels] = {
            "feature": (*self.feature_names, *(goal_features or ())),
            "option": self.option_names,
        }
        require_distinct(self.labels["feature"], "the features")

    @cached_property
    def tables(self) -> Tables:
        """What the planner reads."""
        return self._once(Problem._build_tables)

    @cached_property
    def dynamics(self) -> Dynamics:
        """What the likelihood and the simulation read as well."""
        return self._once(Problem._build_dynamics)

    @cached_property
    def learned(self) -> LearnedOptions | None:
        """The learned options, if there are any."""
        if not (kinds := self.learned_kinds):
            return None
        if any(base.before_link_goal for base in self.bases):  # their own policies would take that link for a dead end
            raise InputError("learned options cannot serve a goal that is a link; give trips a goal column of nodes")
        for mdp in dict.fromkeys(self.mdps):
            _require_no_trap(mdp)
        fixed = None
        if all(kind.coefficients is not None for kind in kinds.values()):
            fixed = np.array([self._coefficients_of(name) for name in kinds])
        number = np.array([self.option_names.index(name) for name in kinds])
        discount = np.array([kind.discount for kind in kinds.values()])
        worlds = [world.base.unfolded for world in self._compile()]
        return LearnedOptions(number, discount, fixed, worlds, self.feature_names)

    @cached_property
    def learned_kinds(self) -> dict[str, Learned]:
        """The learned options' descriptions, by name."""
        kinds = {option.name: option.kind for option in self._all_options if isinstance(option.kind, Learned)}
        for option in self._all_options:
            if option.name in kinds and getattr(option.kind, "discount", None) != kinds[option.name].discount:
                raise InputError(f"option {option.name!r} is learned, so it must be the same in every task")
        return kinds

    @property
    def n_coefficients(self) -> int:
        """How many columns of a setting, after θ, hold the learned options' coefficients."""
        return self.learned.n_free if self.learned else 0

    @cached_property
    def state_labels(self) -> Labels:
        """The states of all worlds, in the order of `Dynamics.state_key`."""
        return tuple(dict.fromkeys(state for base in self.bases for state in base.states))

    @cached_property
    def state_keys(self) -> dict[MDP, Ints]:
        """For each base, its states' places among `state_labels`. An ending twin has that of its original."""
        return {base: _numbered(base.states, self.state_labels)[base.original] for base in self.bases}

    @cached_property
    def action_labels(self) -> Labels:
        """The actions of all worlds, in the order of `Dynamics.action_key`."""
        return tuple(dict.fromkeys(action for base in self.bases for action in base.actions))

    @cached_property
    def _all_options(self) -> list[Option]:
        return list(dict.fromkeys(option for some in dict.fromkeys(self.options) for option in some))

    def _coefficients_of(self, name: str) -> Floats:
        kinds: list[Any] = [option.kind for option in self._all_options if option.name == name]
        first, *others = (as_coefficients(name, kind.coefficients, self.feature_names) for kind in kinds)
        if not all(np.array_equal(first, other) for other in others):
            raise InputError(f"option {name!r} is learned, so it must be the same in every task")
        return first

    def _once[Built](self, build: Callable[["Problem"], Built]) -> Built:
        """Share the tables of the last problem on this world, if it was the same, as in a loop of direct calls."""
        references = {options: tuple(map(ref, options)) for options in dict.fromkeys(self.options)}
        tasks = [(ref(mdp), references[options]) for mdp, options in zip(self.mdps, self.options, strict=True)]
        signature = self.has_free_discount, tasks
        last_signature, built = _last_built.get(self.bases[0], (None, {}))
        if signature != last_signature:
            built = {}
            _last_built[self.bases[0]] = signature, built
        if build not in built:
            built[build] = build(self)
        return built[build]

    def _build_tables(self) -> Tables:
        worlds = []
        world_of_task = np.zeros(len(self.mdps), int)
        n_passages = 0
        learned = [self.option_names.index(name) for name in self.learned_kinds]
        width = max(len(base.unfolded.states) for base in self.bases)
        all_compiled = self._compile()
        for number, compiled in enumerate(all_compiled):
            world_of_task[compiled.tasks] = number
            mdps = [self.mdps[task] for task in compiled.tasks]
            seen_goals = np.unique([mdp.goal_number for mdp in mdps if mdp.base and mdp.options_see_goal])
            options = []
            for option, model in compiled.models.items():
                if option in learned:
                    n_features = len(compiled.base.feature_names)
                    rows = choice_rows(model.nodes, learned.index(option), len(learned), width, n_features)
                    options.append(OptionTable(option, model.nodes, rows, None))
                    continue
                passages = passages_through(model, compiled.base.unfolded, seen_goals) if len(seen_goals) else None
                require_few_passages(n_passages := n_passages + (passages.weight.nnz if passages else 0))
                options.append(OptionTable(option, model.nodes[model.start], model.rows.take(model.start), passages))
            worlds.append(World(compiled.base.unfolded, options))
        tasks = list(zip(world_of_task.tolist(), self.unfolded, strict=True))
        tables = build_tables(worlds, tasks, self.feature_names, len(self.option_names))
        if not self.has_free_discount:
            return tables
        models = [(compiled.base.unfolded, compiled.models) for compiled in all_compiled]
        return tables._replace(series=discount_series(tables, models, self.feature_names, self.option_names))

    def _build_dynamics(self) -> Dynamics:
        worlds = self._compile()
        bases = [world.base.unfolded for world in worlds]
        width = max(len(base.states) for base in bases)
        transitions = [base.pairs.transitions for base in bases]
        widened = [
            sparse.csr_array((part.data, part.indices, part.indptr), (part.shape[0], width)) for part in transitions
        ]
        successor_start, successor_state, successor_probability = compressed(sparse.vstack(widened, "csr").copy())
        world_of_entry = np.repeat(np.arange(len(bases)), [np.count_nonzero(part.data) for part in transitions])
        place = np.concatenate([base.place for base in bases])
        successor_place = place[starts_of([len(base.states) for base in bases])[world_of_entry] + successor_state]
        by_place = np.lexsort(
            [successor_place, np.repeat(np.arange(len(successor_start) - 1), np.diff(successor_start))]
        )
        state_keys = [self.state_keys[world.base][world.base.unfolded.place] for world in worlds]
        action_key = np.concatenate([_numbered(base.actions, self.action_labels)[base.pairs.action] for base in bases])
        state_of_pair = np.concatenate([key[base.pairs.state] for key, base in zip(state_keys, bases, strict=True)])
        return Dynamics(
            successor_start,
            successor_state[by_place],
            successor_place[by_place],
            successor_probability[by_place],
            place,
            np.concatenate(state_keys),
            action_key,
            np.unique(state_of_pair * len(self.action_labels) + action_key, return_inverse=True)[1],
            *self._phase_tables(worlds),
        )

    def _options_by_task(self, options: Options) -> list[tuple[Option, ...]]:
        if not isinstance(options, Mapping):
            return [_as_options(options)] * len(self.names)
        if not self.named:
            raise InputError("options can be a mapping by task only if mdp is one too")
        # A goal task is keyed by (task, goal), and takes its task's options.
        owners = [name[0] if name not in options and isinstance(name, tuple) else name for name in self.names]
        by_owner = {task: _as_options(options.get(task, ())) for task in dict.fromkeys(owners)}
        if strays := [task for task in options if task not in by_owner]:
            raise InputError(f"options: {unknown('task', strays[0], by_owner)}")
        return [by_owner[task] for task in owners]

    def _compile(self) -> list[_Compiled]:
        """Solve the options' models, once for all the goals of a world."""
        sharing: dict[tuple[MDP, tuple[Option, ...]], list[int]] = {}
        for task, (mdp, options) in enumerate(zip(self.mdps, self.options, strict=True)):
            mdp.require_a_way()
            sharing.setdefault((mdp.base or mdp, options), []).append(task)
        self._require_within_limits([base.unfolded for base, _ in sharing])
        worlds = []
        for (base, options), tasks in sharing.items():
            if not self._differ_by_goal(options, tasks):
                # An option may make sense only because a goal stops it, like one that never ends at discount 1.
                with suppress(InputError):
                    worlds.append(_Compiled(base, self._models(tasks[0], ABSENT), tasks))
                    continue
            for task in tasks:
                stop_at = self.mdps[task].goal_number if self.mdps[task].options_see_goal else ABSENT
                worlds.append(_Compiled(base, self._models(task, stop_at), [task]))
                if task == tasks[0]:  # only now, so that a limit does not hide a fault of the option's
                    self._require_within_limits([base.unfolded] * len(tasks))
        n_entries = sum(_n_entries(model) for world in worlds for model in world.models.values())
        _require_small_models(n_entries)
        return worlds

    def _differ_by_goal(self, options: Sequence[Option], tasks: Sequence[int]) -> bool:
        """Say whether these tasks of one world cannot share their options' models."""
        if any(isinstance(option.kind, Subgoals) for option in options):
            return True
        stops_options = any(self.mdps[task].base and self.mdps[task].options_see_goal for task in tasks)
        return bool(options) and stops_options and self.has_free_discount

    def _models(self, task: int, stop_at: int) -> dict[int, OptionModel]:
        mdp = self.mdps[task]
        number_of = {name: number for number, name in enumerate(self.option_names)}
        models = {}
        n_entries = 0
        try:
            for option in self.options[task]:
                if option.name in mdp.action_number:
                    raise InputError(f"option {option.name!r} has the name of an action; give it another")
                for_goal = option.kind.option_in(mdp) if isinstance(option.kind, Subgoals) else None
                models[number_of[option.name]] = model = option_model(for_goal or option, mdp.base or mdp, stop_at)
                _require_small_models(n_entries := n_entries + _n_entries(model))
        except InputError as error:
            raise InputError(f"task {self.names[task]!r}: {error}" if self.named else str(error)) from None
        return models

    def _require_within_limits(self, bases: Sequence[MDP]) -> None:
        n_options = len(self.option_names)
        require_within(n_options, MAX_OPTIONS, "options")
        # Each option holds a policy by pair and a few numbers by state in every world, and the tables copy them.
        per_option = sum(2 * len(base.pairs.state) + 12 * len(base.states) for base in bases)
        n_states = sum(len(base.states) for base in bases)
        what = f"table entries for {n_options:,} options over {n_states:,} states in all tasks"
        require_within(n_options * per_option, MAX_TABLE_ENTRIES, what, "use fewer options or tasks")

    def _phase_tables(self, worlds: Sequence[_Compiled]) -> tuple[Ints, Ints, Floats, Floats]:
        programme = {option: model.behaviour.next_phase for world in worlds for option, model in world.models.items()}
        phase_start = starts_of([len(programme[option]) for option in range(len(self.option_names))])
        pair_start = starts_of([len(world.base.unfolded.pairs.state) for world in worlds])
        state_start = starts_of([len(world.base.unfolded.states) for world in worlds])
        next_phase = np.zeros(phase_start[-1], np.int64)
        policy = np.zeros((pair_start[-1], phase_start[-1]))
        termination = np.ones((state_start[-1], phase_start[-1]))
        for number, world in enumerate(worlds):
            for option, model in world.models.items():
                if not np.array_equal(model.behaviour.next_phase, programme[option]):
                    name = self.option_names[option]
                    raise InputError(f"option {name!r} must be a policy in every task, or a sequence of one length")
                phases = slice(phase_start[option], phase_start[option + 1])
                next_phase[phases] = phases.start + model.behaviour.next_phase
                policy[pair_start[number] : pair_start[number + 1], phases] = model.behaviour.policy.T
                termination[state_start[number] : state_start[number + 1], phases] = model.behaviour.termination.T
        return phase_start, next_phase, policy, termination


def _as_options(given: Iterable[Option]) -> tuple[Option, ...]:
    options = tuple(given) if isinstance(given, Iterable) else None
    if options is None or not all(isinstance(option, Option) for option in options):
        raise InputError("options must be a sequence of Option; pass () for none")
    require_distinct([option.name for option in options], "the options' names")
    return options


def _require_no_trap(mdp: MDP) -> None:
    """Refuse a task in which learned options, which shun only the world's dead ends, could never be chosen."""
    if mdp.discount == 1 and len(traps := np.flatnonzero(mdp.dead & ~own_world(mdp, 0.5).dead)):
        raise InputError(f"a learned option may wander anywhere, but {mdp.why_dead(int(traps[0]))}; lower the discount")


def _as_goal_feature(name: Hashable, given: ArrayLike, mdp: MDP) -> NDArray[Any]:
    if mdp.turns is not None:
        raise InputError("goal features do not work in a world with turns")
    table = np.asarray(given)
    shape = (len(mdp.states),) * 2
    if table.shape != shape or table.dtype.kind not in "biuf" or not np.isfinite(table).all():
        raise InputError(f"goal feature {name!r} must be finite numbers with the axes [goal, state], here {shape}")
    return table


def _n_entries(model: OptionModel) -> int:
    return model.rows.exits.nnz + model.rows.features.nnz


def _require_small_models(n_entries: int) -> None:
    require_within(n_entries, 4 * MAX_OPTION_ENTRIES, "entries in the options' models", "use fewer options")


def _numbered(labels: Labels, among: Labels) -> Ints:
    if labels == among:
        return np.arange(len(labels))
    number = {label: at for at, label in enumerate(among)}
    return np.array([number[label] for label in labels], np.int64)
