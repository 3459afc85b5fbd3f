"""Imports point one way, and the public functions keep up with the table of parameters."""

import ast
from graphlib import TopologicalSorter

import pymc as pm
import pytest

import bihrl
from bihrl.model.agents.agent import PARAMETERS

MODEL_FOLDERS = [
    *("support", "runtime", "io", "kernels", "worlds", "data"),
    *("solvers", "options", "agents", "likelihood", "distributions"),
]
LAYERS = [*(f"bihrl.model.{folder}" for folder in MODEL_FOLDERS), "bihrl.inference", "bihrl.analysis", "bihrl"]


def imports_in(source, modules):
    """Return what some code imports of bihrl, inside functions too."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import"
            wholes = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {whole if whole in modules else node.module for whole in wholes}
    return {name for name in found if name.split(".")[0] == "bihrl"}


@pytest.fixture(scope="module")
def imports(project):
    paths = {
        ".".join(["bihrl", *path.relative_to(project).with_suffix("").parts])
        .replace("bihrl.bihrl", "bihrl")
        .removesuffix(".__init__"): path
        for folder in ("bihrl", "model", "inference", "analysis")
        for path in (project / folder).rglob("*.py")
    }
    return {name: imports_in(path.read_text(encoding="utf-8"), paths) for name, path in paths.items()}


def layer_of(module):
    return next(height for height, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}."))


def test_an_import_inside_a_function_is_seen():
    assert imports_in("def f():\n    from bihrl.a import b, c", {"bihrl.a.b"}) == {"bihrl.a", "bihrl.a.b"}


def test_no_module_imports_from_a_higher_layer(imports):
    pairs = [(name, imported) for name, some in imports.items() for imported in some]
    assert {layer_of(name) for name, _ in pairs} == set(range(len(LAYERS)))
    assert [(name, imported) for name, imported in pairs if layer_of(imported) > layer_of(name)] == []


def test_no_modules_import_one_another_in_a_ring(imports):
    order = list(TopologicalSorter(imports).static_order())  # raises on a ring
    assert order.index("bihrl.model.worlds.mdp") < order.index("bihrl.inference.fitting.sampling")


@pytest.mark.parametrize(
    ("package", "low", "high"), [("analysis", "results", "report"), ("inference", "objective", "fitting")]
)
def test_imports_among_a_packages_folders_point_one_way(imports, package, low, high):
    def folders(modules):
        return {name.split(".")[2] for name in modules if name.startswith(f"bihrl.{package}.")}

    graph = TopologicalSorter()
    for name, imported in imports.items():
        for folder in folders([name]):
            graph.add(folder, *folders(imported) - {folder})
    order = list(graph.static_order())  # raises on a ring
    assert order.index(low) < order.index(high)


def test_the_experiments_are_clients_that_no_other_analysis_knows_of(imports):
    users = {name for name, imported in imports.items() if any(".experiments" in other for other in imported)}
    assert "bihrl.taxi" in users
    assert [name for name in users if name.startswith("bihrl.analysis.") and ".experiments" not in name] == []


def test_each_parameter_is_documented():
    assert [name for name in PARAMETERS if f"``{name}``" not in bihrl.Agent.__doc__ + bihrl.LookAhead.__doc__] == []


@pytest.mark.parametrize("name", ["perseveration", "lapse", "backtracking"])
def test_each_optional_parameter_is_passed_on(name):
    mdp = bihrl.MDP.from_grid("...\n..G", discount=0.9)
    plain, changed = (bihrl.simulate(mdp, (), ["x0y0"] * 20, beta=1, **given, seed=0) for given in ({}, {name: 0.9}))
    assert plain != changed
    score = bihrl.log_likelihood(mdp, (), plain, beta=1, **{name: 0.9}).sum()
    assert score != bihrl.log_likelihood(mdp, (), plain, beta=1).sum()
    with pm.Model() as model:
        bihrl.HierarchicalPlanner("walks", mdp, beta=1, **{name: 0.9}, observed=plain)
    assert model.compile_logp(mode="FAST_COMPILE")({}) == pytest.approx(score)
