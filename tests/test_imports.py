"""Imports run one way, and what should be light is."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
ALLOWED = {
    "grounding_core": set(),
    "data": {"grounding_core"},
    "jevjax": {"grounding_core"},
    "vptsl_jax": {"grounding_core"},
}
HEAVY = {"tensorflow_datasets", "grain", "av", "tyro", "transformers", "torch", "tensorflow"}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize("package", ALLOWED)
def test_imports_run_one_way(package):
    forbidden = {*ALLOWED, "grounding_data", "tests", "benchmarks", "train"} - ALLOWED[package] - {package}
    for path in (ROOT / package).rglob("*.py"):
        assert not forbidden & set(imported_packages(path)), path


def loaded_by(code):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    return set(subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout.split())


def test_the_pure_functions_and_the_step_are_light():
    modules = [f"{package}.{name}" for package in ("jevjax", "vptsl_jax") for name in ("losses", "decoder", "model")]
    assert not HEAVY & loaded_by(f"import grounding_core.training.step, {', '.join(modules)}")


def test_the_model_benchmarks_need_only_what_jax_and_transformers_bring():
    absent = ["av", "grain", "platformdirs", "pydantic", "tensorflow_datasets", "tyro"]
    sides = ", ".join(f"benchmarks.{name}" for name in ("__main__", "videojev_ours", "vptsl_ours"))
    assert "torch" not in loaded_by(f"import sys; sys.modules.update(dict.fromkeys({absent})); import {sides}")


def test_help_loads_no_array_library():
    loaded = loaded_by("import train, jevjax.cli, vptsl_jax.cli; train.main(['--help'])")
    assert {"videojev-demo", "vptsl-demo"} <= loaded and not {"jax", "numpy"} & loaded


def test_every_package_is_installed():
    listed = (ROOT / "setup.cfg").read_text().split()
    for init in (path for package in ALLOWED for path in (ROOT / package).rglob("__init__.py")):
        name = ".".join(init.parent.relative_to(ROOT).parts)
        assert ("grounding_data" if name == "data" else name) in listed
