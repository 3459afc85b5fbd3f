"""A finite Markov decision process with labelled states, actions and reward features."""

import math
import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

import networkx as nx
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from bihrl.model.io.labels import plain, unknown
from bihrl.model.io.text_files import FilePath, read_text
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.edits import with_state_feature_parts
from bihrl.model.worlds.parts import checked
from bihrl.model.worlds.places import Places, placed_layout
from bihrl.model.worlds.sources.edge_attributes import Missing
from bihrl.model.worlds.sources.from_arrays import array_parts
from bihrl.model.worlds.sources.graph import graph_parts
from bihrl.model.worlds.sources.grid import grid_parts
from bihrl.model.worlds.sources.table import table_parts
from bihrl.model.worlds.sources.toy_text import toy_text_parts
from bihrl.model.worlds.structure import Structure
from bihrl.model.worlds.turns import with_turn_parts


@dataclass(frozen=True, eq=False, repr=False)
class MDP(Structure):
    """A finite world whose reward is ``r(s,a) = base(s,a) + features(s,a) · θ``.

    Build one with a ``from_…`` method. It cannot be changed afterwards; the ``with_…`` methods return copies.

    A state is *dead* if it is not terminal and has no way on, or if, at γ = 1, no policy gets from it to the end for
    sure. The agent takes no action that may lead to one. A dead end can still be a goal.

    Attributes
    ----------
    states, actions, feature_names : tuple
        Labels, in the order of the arrays' axes.
    terminal : ndarray of bool, shape (state,)
        Where episodes end. These states have the value 0.
    discount : float
        γ, in (0, 1].
    goal : hashable
        The state that `with_goal` made terminal, or None.
    """

    @classmethod
    def from_arrays(
        cls,
        transitions: ArrayLike | sparse.sparray,
        reward: ArrayLike | sparse.sparray,
        *,
        discount: float,
        features: ArrayLike | sparse.sparray | None = None,
        terminal: ArrayLike | None = None,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
        feature_names: Iterable[Hashable] | None = None,
    ) -> Self:
        """Build a world from dense or sparse arrays. Sparse ones are never made dense.

        Parameters
        ----------
        transitions : array, shape (state, action, state)
            P(s'|s,a). A row of zeros is an unavailable action. A sparse matrix may instead have the shape
            (state × action, state), with the row ``s * n_actions + a`` for each pair. Or give a list with a
            sparse matrix for each action.
        reward : array, shape (state, action) or (state, action, state)
            The base reward. One that depends on the next state enters as its expectation.
        discount : float
            γ, in (0, 1].
        features : array, shape (state, action, feature) or (state, action, state, feature), optional
            What θ multiplies. A sparse matrix may have the shape (state × action, feature).
        terminal : array of bool, shape (state,), optional
            Where episodes end; these states' rows are ignored. By default there is none.
        states, actions, feature_names : iterable of hashable, optional
            Labels. The default is 0, 1, ….

        Returns
        -------
        MDP
        """
        return cls(
            *checked(array_parts(transitions, reward, features, terminal, states, actions, feature_names)), discount
        )

    @classmethod
    def from_graph(
        cls,
        graph: nx.Graph | FilePath | pd.DataFrame,
        *,
        discount: float,
        reward: float | str | Mapping[str, float] = -1.0,
        features: Iterable[str] = (),
        action: str | None = None,
        terminal: Iterable[Hashable] = (),
        directed: bool | None = None,
        columns: Mapping[str, str] | None = None,
        node_name: str | None = None,
        link_id: str | None = None,
        missing: Missing = None,
        crs: str | None = None,
    ) -> Self:
        """Build a world whose states are a graph's nodes, and whose actions follow its edges.

        An attribute counts for an edge if the edge has it, or the node that the edge enters. If both edges and nodes
        have it, write ``"edge.name"`` or ``"node.name"``. The nodes' ``x`` and ``y``, or ``pos``, place them on the
        map, and an edge's ``geometry`` gives its headings for `with_turns`. No route passes through a TNTP zone.

        Parameters
        ----------
        graph : networkx.Graph, path or pandas.DataFrame
            GraphML, TNTP, SNAP (a ``.txt`` file that starts with ``#``), or an edge list: a table with the columns
            ``source`` and ``target`` (or ``from`` and ``to``) and one for each attribute. A file's nodes are text. An
            undirected edge can be taken both ways.
        discount : float
        reward : float, str, or a mapping from str to float
            The base reward of an edge: a number, an attribute, or a weighted sum such as ``{"length": -0.01}``.
        features : sequence of str
            The attributes that θ multiplies. ``"highway=primary"`` is 1 where an attribute has that value, and an
            attribute of text gives one such feature for each value. ``"step"`` is 1 on every edge. A list counts as its
            mean, and has each of its values.
        action : str, optional
            The edge attribute that names actions. By default an action is named after the node that it enters, with
            ``#2``, ``#3``, … for parallel edges.
        terminal : sequence of nodes
        directed : bool, optional
            Required for SNAP, and for an edge list without a column ``directed``; any other graph says so itself. A
            link that states its own direction keeps it.
        columns : mapping, optional
            An edge list's own names for ``source``, ``target``, ``directed`` and ``geometry``. For the last two,
            ``""`` says that there is none.
        node_name : str, optional
            The node attribute that holds the states' names, such as ``"label"`` in yEd's files.
        link_id : str, optional
            The attribute that holds the links' own ids. By default it is one of a usual name, such as ``link_id``,
            ``fid``, ``id`` or ``osmid``.
        missing : float, or a mapping from attribute to float, optional
            What a number counts as where it is absent. Without it such a gap is refused, except in a flag that is
            True wherever it is given.
        crs : str, optional
            As in `with_places`. The default is the graph's own attribute ``crs``.

        Returns
        -------
        MDP
        """
        parts = graph_parts(
            graph,
            reward=reward,
            features=features,
            action=action,
            terminal=terminal,
            directed=directed,
            columns=columns,
            node_name=node_name,
            link_id=link_id,
            missing=missing,
            crs=crs,
        )
        return cls(*checked(parts), discount)

    @classmethod
    def from_grid(
        cls,
        grid: str | Path,
        *,
        discount: float,
        step_reward: float = -1.0,
        goal_reward: float = 0.0,
        slip: float = 0.0,
        bumping: bool = True,
        features: Iterable[str] | None = None,
        wall_symbols: str = "#",
        floor_symbols: str = ".",
        goal_symbols: str = "G",
    ) -> Self:
        """Build a world from a map with one character for each cell.

        The states are the open cells: ``x3y0`` is in the fourth column and the top row. The actions are ``N``, ``E``,
        ``S`` and ``W``. A move into a wall or off the map stays put, and enters nothing.

        Parameters
        ----------
        grid : str or pathlib.Path
            The map itself, or its file. Any letter that is not a wall, floor or goal is a kind of terrain. A MovingAI
            map is known by its header.
        discount : float
        step_reward : float
            The base reward of every move, blocked or not.
        goal_reward : float
            Added to the move that enters a goal, which ends the episode. The drawn goals are only a default:
            `with_goal` replaces them and their reward.
        slip : float
            The probability that a move goes to one side or the other, at right angles.
        bumping : bool
            Whether a move into a wall or off the map can be chosen. A slip into one stays put either way.
        features : sequence of str, optional
            The characters whose cells are features, worth 1 on entering; goals can be among them. The default is every
            kind of terrain, in alphabetical order.
        wall_symbols, floor_symbols, goal_symbols : str
            The characters of each kind.

        Returns
        -------
        MDP
        """
        if isinstance(grid, str) and "\n" not in grid and (grid.endswith(".txt") or os.path.isfile(grid)):  # noqa: PTH113
            raise InputError(f"text is read as the map itself; for the file, pass pathlib.Path({grid!r})")
        text = grid if isinstance(grid, str) else read_text(Path(grid))
        symbols = {"walls": wall_symbols, "floor": floor_symbols, "goals": goal_symbols}
        drawn, undrawn = grid_parts(
            text,
            step_reward=step_reward,
            goal_reward=goal_reward,
            slip=slip,
            bumping=bumping,
            features=features,
            **symbols,
        )
        goals_as_floor = None if undrawn is drawn else cls(*checked(undrawn), discount)
        return cls(*checked(drawn), discount, goals_as_floor=goals_as_floor)

    @classmethod
    def from_table(
        cls,
        source: FilePath | pd.DataFrame,
        *,
        discount: float,
        features: Iterable[str] | None = None,
        terminal: Iterable[Hashable] = (),
    ) -> Self:
        """Build a world from a table with a row for each outcome of each action.

        Parameters
        ----------
        source : path or pandas.DataFrame
            With the columns ``state``, ``action`` and ``next_state``, and optionally ``probability`` (1) and ``reward``
            (0). A file's labels are text.
        discount : float
        features : sequence of str, optional
            The columns that θ multiplies. The default is all the others that hold numbers.
        terminal : sequence of states
            They need no rows of their own.

        Returns
        -------
        MDP
        """
        return cls(*checked(table_parts(source, features, terminal)), discount)

    @classmethod
    def from_gymnasium(cls, env: Any, *, discount: float) -> Self:
        """Build a world from a toy-text environment's transition table. States and actions keep their numbers.

        A state that is entered only by transitions that terminate is terminal. One that is entered both ways, as four
        of Taxi's are, gets a terminal twin such as ``"end at 85"``; a trajectory may end with either label. The time
        limit is no part of the world, and a wrapper that may change rewards, actions or states is refused.
        `with_state_features` adds features.

        Parameters
        ----------
        env : gymnasium.Env
        discount : float

        Returns
        -------
        MDP
        """
        return cls(*checked(toy_text_parts(env)), discount)

    def with_goal(self, goal: Hashable, *, reward: float, options_see_goal: bool = True) -> "MDP":
        """Return the task of reaching one state. An option that passes through it ends there.

        The task shares this world's tables, so thousands of them cost next to nothing.

        Parameters
        ----------
        goal : hashable
            The state, which becomes terminal. It replaces any goal that this method gave the world before, and
            those drawn on a grid, which become floor.
        reward : float
            Added to each step that enters it, on top of what the world already pays there.
        options_see_goal : bool
            Whether the planner foresees that an option which passes through the goal ends there. If not, it values
            options as in the world without the goal, and adds the reward only where one would end on the goal anyway.

        Returns
        -------
        MDP
        """
        base = self.for_goals
        if not isinstance(reward, Real) or not math.isfinite(reward):
            raise InputError(f"the goal's reward must be a finite number, not {reward!r}")
        if goal not in base.state_number:
            raise InputError(f"goal: {unknown('state', goal, base.states)}")
        return replace(
            base, goal=plain(goal), goal_reward=float(reward), base=base, options_see_goal=bool(options_see_goal)
        )

    def with_state_features(self, features: Mapping[Hashable, Iterable[Hashable]]) -> "MDP":
        """Return a copy with more features, each worth 1 on entering one of its states from another state.

        Parameters
        ----------
        features : mapping from a feature's name to its states

        Returns
        -------
        MDP
        """
        listed = {name: list(states) if isinstance(states, Iterator) else states for name, states in features.items()}
        return self.with_parts(lambda parts: with_state_feature_parts(parts, listed))

    def with_places(self, places: Places, *, crs: str | None = None) -> "MDP":
        """Return a copy whose states lie where you say, on maps and for the headings of `with_turns`.

        Parameters
        ----------
        places : mapping from a state to (x, y), path or pandas.DataFrame
            A table has the columns ``state``, ``x`` and ``y``, or ``lon`` and ``lat`` for the last two; the node files
            of GMNS and TNTP are read too. Every state needs a place, and y runs up.
        crs : str, optional
            The coordinate system, as pyproj reads it: ``"EPSG:4326"`` for longitude and latitude. ``"plane"`` says only
            that x and y are in one unit. Without it, turns are refused where they depend on whether these are degrees.

        Returns
        -------
        MDP
        """
        if self.turns is not None:
            raise InputError("this world has turns already, which depend on its places; give the places first")
        return self.with_parts(lambda parts: parts._replace(layout=placed_layout(parts, places, crs)))

    def with_turns(
        self, features: Iterable[str] | None = None, *, table: FilePath | pd.DataFrame | None = None
    ) -> "MDP":
        """Return a copy in which the agent remembers its last state, with features of (previous, state, next).

        The planner foresees them, and they are 0 on a first step. Data, goals and options go on naming the same states.

        Parameters
        ----------
        features : sequence of str, optional
            Any of ``"back"``, where next is previous, by the same road; ``"left"`` and ``"right"``, for other changes
            of heading of over 30° on the map as drawn, along the links' geometry where they have one;
            and the columns of `table`. The default is all of these that the world has.
            ``"each"`` adds an indicator for every single turn, such as ``turn=a>b>c``.
        table : path or pandas.DataFrame, optional
            With the columns ``previous``, ``state`` and ``next``, and one for each further feature. A column of text
            gives an indicator ``column=value`` for each value. A turn that is not listed has none of these features.

        Returns
        -------
        MDP
        """
        if self.turns is not None:
            raise InputError("this world has turns already; name all of them in one call")
        names = None if features is None else [features] if isinstance(features, str) else list(features)

        def with_turns(base: MDP) -> MDP:
            parts, turns = with_turn_parts(base.parts, names, table)
            return MDP(*parts, base.discount, turns=turns)

        return self.edited(with_turns)

    def with_discount(self, discount: float) -> "MDP":
        """Return a copy of this world with another γ.

        Parameters
        ----------
        discount : float
            γ, in (0, 1].

        Returns
        -------
        MDP
        """
        return self.edited(lambda base: replace(base, discount=discount))

    def __repr__(self) -> str:
        return (
            f"<MDP: {len(self.states)} states ({self.terminal.sum()} terminal), {len(self.actions)} actions, "
            f"{len(self.feature_names)} features, discount {self.discount}>"
        )
