"""Imports point one way."""

import ast
from graphlib import TopologicalSorter

LAYERS = ["bihrl.model.kernels", "bihrl.model", "bihrl.inference", "bihrl.analysis", "bihrl"]  # from the bottom


def imports_by_module(project, *, nested):
    """Return what each module imports of bihrl: anywhere in it if `nested`, and otherwise on being imported."""
    paths = {
        ".".join(["bihrl", *path.relative_to(project).with_suffix("").parts]).replace("bihrl.bihrl", "bihrl"): path
        for folder in ("bihrl", "model", "inference", "analysis")
        for path in (project / folder).rglob("*.py")
    }
    found = {name: set() for name in paths}
    for name, path in paths.items():
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for node in ast.walk(tree) if nested else tree.body:
            if isinstance(node, ast.Import):
                found[name] |= {own.name for own in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{name} has a relative import"
                wholes = [f"{node.module}.{own.name}" for own in node.names]
                found[name] |= {own if own in paths else node.module for own in wholes}
    return {name: {own for own in imported if own.split(".")[0] == "bihrl"} for name, imported in found.items()}


def layer_of(module):
    return next(height for height, own in enumerate(LAYERS) if f"{module}.".startswith(f"{own}."))


def test_no_module_imports_from_a_higher_layer(project):
    pairs = [(name, own) for name, imported in imports_by_module(project, nested=True).items() for own in imported]
    assert {layer_of(name) for name, _ in pairs} == set(range(len(LAYERS)))
    assert [(name, own) for name, own in pairs if layer_of(own) > layer_of(name)] == []


def test_no_modules_import_one_another_in_a_ring(project):
    order = list(TopologicalSorter(imports_by_module(project, nested=False)).static_order())  # raises on a ring
    assert order.index("bihrl.model.worlds.mdp") < order.index("bihrl.inference.sampling")
