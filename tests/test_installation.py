"""The project as users get it: built, installed away from the checkout, and run."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import bihrl
from processes import run as run_here

SOURCES = ["bihrl", "model", "inference", "analysis", "pyproject.toml", "README.md", "LICENSE"]
PIP = [sys.executable, "-m", "pip", "--quiet"]
LOCAL = ["--no-deps", "--no-build-isolation", "--no-index"]


def run(*command, cwd, library=None, **environment):
    # -S leaves out the environment's .pth files, and with them the editable install of the checkout.
    search_path = {"PYTHONPATH": os.pathsep.join([str(library), *filter(lambda p: "site-packages" in p, sys.path)])}
    env = os.environ | (search_path if library else {}) | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in SOURCES:
        if (project / name).is_dir():
            shutil.copytree(project / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(project / name, folder)
    return folder


@pytest.fixture(scope="module")
def library(source, tmp_path_factory):
    """A folder into which the wheel is installed."""
    folder = tmp_path_factory.mktemp("installed")
    run(*PIP, "wheel", *LOCAL, source, cwd=folder)
    run(*PIP, "install", *LOCAL, "--target", "library", *folder.glob("*.whl"), cwd=folder)
    return folder / "library"


def files_in(folder):
    kept = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(folder): path.read_bytes() for path in kept}


def test_the_wheel_holds_one_package_and_a_git_url_installs_the_same(source, library, tmp_path):
    assert sorted(path.name for path in library.iterdir()) == ["bihrl", f"bihrl-{bihrl.__version__}.dist-info", "bin"]
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    run("git", "init", cwd=source)
    run("git", "add", *SOURCES, cwd=source)
    run("git", "-c", "user.name=bihrl", "-c", "user.email=", "commit", "--no-gpg-sign", "-m", "Test", cwd=source)
    run(*PIP, "install", *LOCAL, "--target", tmp_path, f"git+{source.as_uri()}", cwd=tmp_path)
    assert files_in(tmp_path / "bihrl") == files_in(library / "bihrl")


def test_the_wheel_holds_every_file_of_the_source(source, library):
    wanted = files_in(source / "bihrl")
    for name in ("model", "inference", "analysis"):
        wanted |= {name / path: content for path, content in files_in(source / name).items()}
    assert files_in(library / "bihrl") == wanted
    script = "import bihrl.model as m; print(m.__file__)"
    assert str(library) in run(sys.executable, "-S", "-c", script, cwd=library.parent, library=library)
    command = [sys.executable, "-S", library / "bin" / "bihrl", "--version"]
    assert bihrl.__version__ in run(*command, cwd=library.parent, library=library)


@pytest.mark.parametrize("where", ["here", pytest.param("installed", marks=pytest.mark.slow)])  # it compiles afresh
def test_the_demo_shows_why_options_matter(where, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if where == "here":
        printed = run_here("demo").stdout
    else:
        library = request.getfixturevalue("library")
        printed = run(sys.executable, "-S", library / "bin" / "bihrl", "demo", cwd=tmp_path, library=library)
    assert "Converged" in printed
    bihrl_fit, flat_fit = (bihrl.load_result(tmp_path / "bihrl-demo" / name) for name in ("posterior.nc", "flat.nc"))
    assert bihrl_fit["posterior"]["omega"].sel(option=["go_x0y0", "go_x4y4"]).mean(("chain", "draw")).min() > 0.9
    detours = {"feature": ["x0y0", "x4y4"]}
    assert (
        bihrl_fit["posterior"]["theta"].sel(detours).mean() < 0.5 < flat_fit["posterior"]["theta"].sel(detours).mean()
    )
    page = (tmp_path / "bihrl-demo" / "report.html").read_text(encoding="utf-8")
    assert re.findall(r'alt="(.*?)"', page)[:2] == ["Why options matter", "On the map"]


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="caches are found as on Linux and macOS")
def test_where_no_cache_can_be_written_it_names_the_variables_that_mend_that(library, tmp_path):
    # Files stand where the folders would be made, as permissions do not stop every user.
    sealed = shutil.copytree(library, tmp_path / "library", ignore=shutil.ignore_patterns("__pycache__"))
    for package in list(sealed.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    command = [sys.executable, "-S", "-m", "bihrl", "init"]
    places = {"HOME": home, "XDG_CACHE_HOME": home}
    remedies = {"NUMBA_CACHE_DIR": tmp_path / "numba", "PYTENSOR_FLAGS": f"base_compiledir={tmp_path / 'pytensor'}"}
    for name in remedies:
        with pytest.raises(AssertionError, match=f"Error: .* cannot write its cache; set {name}"):
            run(*command, cwd=tmp_path, library=sealed, **places | remedies | {name: ""})
    script = "import bihrl, pymc as pm; print(len(bihrl.taxi.mdp().states), pm.draw(pm.Binomial.dist(7, 1)))"
    printed = run(sys.executable, "-S", "-c", script, cwd=tmp_path, library=sealed, **places | remedies)
    assert printed.split() == ["501", "7"]


def test_a_kernel_is_cached_until_a_file_that_it_imports_is_edited(library, tmp_path):
    edited = shutil.copytree(library, tmp_path / "library")
    folder = edited / "bihrl" / "model" / "kernels"
    header = "from bihrl.model.kernels.compilation import kernel\n"
    caller = "from bihrl.model.kernels.callee import inner\n@kernel\ndef outer(): return inner()"
    (folder / "caller.py").write_text(header + caller)
    script = "from bihrl.model.kernels.caller import outer; print(outer(), len(outer.stats.cache_hits))"
    printed = []
    for value in (1, 1, 20):
        (folder / "callee.py").write_text(f"{header}@kernel\ndef inner(): return {value}")
        printed.append(run(sys.executable, "-S", "-c", script, cwd=tmp_path, library=edited).split())
    assert printed == [["1", "0"], ["1", "1"], ["20", "0"]]


@pytest.mark.slow
def test_an_edited_kernel_is_used_on_the_next_run(library, tmp_path):
    script = """
import bihrl, pymc as pm
mdp, data = bihrl.MDP.from_arrays([[[1], [1]]], [[0, 0]], discount=0.5), [bihrl.Trajectory([0, 0], [0])]
with pm.Model() as model:
    bihrl.HierarchicalPlanner("rides", mdp, beta=pm.Flat("beta"), observed=data)
print(model.compile_logp()({"beta": 1.0}), bihrl.log_likelihood(mdp, (), data, beta=1)[0])
"""
    edited = shutil.copytree(library, tmp_path / "library")
    before = run(sys.executable, "-S", "-c", script, cwd=tmp_path, library=edited)
    # The edit is to a callee in another file than the entry point's, which Numba's own cache does not notice.
    kernel = edited / "bihrl" / "model" / "kernels" / "semiring.py"
    code, line = kernel.read_text("utf-8"), "return math.log(a) if"
    assert line in code
    kernel.write_text(code.replace(line, "return 2 * math.log(a) if"), "utf-8")
    after = run(sys.executable, "-S", "-c", script, cwd=tmp_path, library=edited)
    assert list(map(float, f"{before} {after}".split())) == pytest.approx([-0.693147] * 2 + [-1.386294] * 2, abs=1e-6)
