import ast
import re
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from linkprobe.analyze.model.rule_names import RULE_NAMES
from linkprobe.cli import COMMANDS
from tests.support import ROOT, python_environment

HEAVY = {"cupy", "jinja2", "numpy", "pandas", "plotly", "pyarrow", "pynvml", "scipy"}


def module_name(file):
    parts = file.relative_to(ROOT).with_suffix("").parts
    return ".".join(part for part in parts if part not in ("src", "linkprobe", "__init__"))


FOLDERS = ("schemas", "capture", "analyze", "src/linkprobe")
FILES = {module_name(file): file for folder in FOLDERS for file in (ROOT / folder).rglob("*.py")}
PACKAGES = {name for name, file in FILES.items() if name and file.name == "__init__.py"}


def imports_of(file):
    """linkprobe's own modules, wherever in the file they are imported."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                if name.startswith("linkprobe."):
                    name = name.removeprefix("linkprobe.")
                    yield name if name in FILES else name.rpartition(".")[0]


IMPORTS = {name: set(imports_of(file)) for name, file in FILES.items()}


def within(module, *packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def layered(stage, layers):
    names = ["schemas", *(f"{stage}.{layer}" for layer in layers.split())]
    return {name: names[:place] for place, name in enumerate(names)}


MAY_IMPORT = {
    **layered("analyze", "stats model policy blame node compare fleet history views"),
    **layered("capture", "topology runtime options plan worker sweep run"),
    "capture.simulator": ["schemas", "capture.topology", "capture.runtime"],
    "capture.importers": [
        "schemas",
        *(f"capture.topology.{name}" for name in ("classify", "kernel", "nccl_log", "pci_rules")),
    ],
    "capture.hardware": ["schemas", "capture.topology", "capture.runtime"],
    "capture.problems": ["schemas"],
}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_to_its_left(layer):
    imported = {(name, other) for name in IMPORTS if within(name, layer) for other in IMPORTS[name]}
    assert imported
    assert sorted(edge for edge in imported if not within(edge[1], layer, *MAY_IMPORT[layer])) == []


@pytest.mark.parametrize("stage", ["capture", "analyze"])
def test_a_stage_has_few_loose_modules_and_each_is_in_a_layer(stage):
    assert len(list((ROOT / stage).glob("*.py"))) <= 6
    assert [name for name in FILES if name.startswith(f"{stage}.") and not within(name, *MAY_IMPORT)] == []


@pytest.mark.parametrize("parent", ["", *sorted(PACKAGES)])
def test_nothing_is_imported_in_a_circle(parent):
    """Among the modules and packages that lie side by side in one folder."""

    def child(name):
        inside = name.startswith(f"{parent}.") or not parent
        return name.removeprefix(f"{parent}.").partition(".")[0] if inside else None

    graph = defaultdict(set)
    for name, others in IMPORTS.items():
        graph[child(name)] |= {child(other) for other in others} - {child(name), None}
    graph.pop(None, None)
    TopologicalSorter(graph).prepare()  # raises CycleError, which names the circle


def test_blame_names_no_rule():
    source = "".join(file.read_text("utf-8") for name, file in FILES.items() if within(name, "analyze.blame"))
    assert [name for name in RULE_NAMES if f'"{name}"' in source] == []


def test_the_wheel_lists_every_package():
    listed = re.findall(r'^    "linkprobe\.(\S+)",$', (ROOT / "pyproject.toml").read_text("utf-8"), re.M)
    assert set(listed) == PACKAGES


def loaded_by(*arguments):
    script = "import sys; from linkprobe.cli import run; print(run(sys.argv[1:]), *sys.modules)"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    code, *modules = (
        subprocess.check_output(command, env=python_environment(), text=True).splitlines()[-1].split()
    )
    assert code == "0"
    return HEAVY.intersection(modules)


def test_help_loads_nothing_heavy():
    assert loaded_by("--help") == set()


def test_capturing_loads_no_statistics_no_plotting_and_no_gpu_library_in_the_parent(tmp_path):
    assert loaded_by("capture", "-o", tmp_path, "--simulate", "single-gpu") <= {"numpy", "pandas", "pyarrow"}


def test_the_program_itself_captures_and_judges_without_importing_pandas(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "linkprobe", "check", "--simulate", "single-gpu"]
    done = subprocess.run(
        [*command, "-o", tmp_path], env=python_environment(), capture_output=True, text=True
    )
    assert done.returncode == 0
    assert "pyarrow.lib" in done.stderr and "pandas.core" not in done.stderr


def test_the_real_capture_is_analysed_with_no_gpu_library():
    assert not loaded_by("analyze", ROOT / "examples/h100") & {"cupy", "pynvml"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_with_an_example(cli, name):
    result = cli(name, "--help")
    assert result.code == 0
    assert f"linkprobe {name}" in result.out.partition("Example:")[2]


def test_an_internal_error_exits_4(cli, monkeypatch):
    monkeypatch.setattr("linkprobe.load.load_sources", lambda sources: 1 / 0)
    result = cli("analyze", "anything")
    assert (result.code, "internal error" in result.err) == (4, True)


@pytest.mark.parametrize("arguments", [(), ("measure",), ("capture",), ("check", "--rounds", "many")])
def test_bad_usage_exits_2_without_a_traceback(cli, arguments):
    result = cli(*arguments)
    assert (result.code, "Usage" in result.err, "Traceback" in result.err) == (2, True, False)
