"""`python train.py`, and then all that the README, the docs and the notebooks do with its two runs."""

import ast
import dataclasses
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jevjax.cli
import vptsl_jax.cli
from grounding_core.datasets import DataSettings, load_dataset
from grounding_core.metrics import compute_metrics
from grounding_core.protocol import Protocol

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demos")
    run = subprocess.run([sys.executable, ROOT / "train.py"], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "warn" not in run.stderr.lower()
    return folder, run.stdout


@pytest.fixture(autouse=True)
def among_the_runs(trained, monkeypatch):
    monkeypatch.chdir(trained[0])


def test_both_demos_learn(trained):
    videojev, vptsl = (
        json.loads(Path(f"runs/{name}-demo/metrics.json").read_text())["test"] for name in ("videojev", "vptsl")
    )
    assert videojev["mIoU"] >= 70 and videojev["accuracy"] >= 90 and vptsl["mIoU"] >= 70
    assert re.search(rf"videojev-demo +test +300 +{videojev['mIoU']:.2f}.*\n +trivial baseline", trained[1])


def test_the_score_collapses_when_videos_are_swapped():
    model, records = (
        jevjax.load("runs/videojev-demo"),
        list(load_dataset(DataSettings(data="demo-shapes"), "video").splits["test"]),
    )
    others = records[1:] + records[:1]
    swapped = [
        dataclasses.replace(own, video_path=other.video_path) for own, other in zip(records, others, strict=True)
    ]
    rows = [row for record in swapped for row in model.predict(record, model.description.sampling)]
    metrics = compute_metrics(records, rows, Protocol())
    assert metrics["mIoU"] < 30 and metrics["accuracy"] < 45


@pytest.mark.parametrize("name", ["videojev", "vptsl"])
def test_the_notebook_runs_and_draws_its_results(name):
    names, drawn = {}, []
    for cell in json.loads((ROOT / f"notebooks/{name}.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            *body, last = ast.parse("".join(line for line in cell["source"] if not line.startswith("%pip"))).body
            shows = isinstance(last, ast.Expr)
            exec(ast.unparse(body if shows else [*body, last]), names)
            if shows and (value := eval(ast.unparse(last), names)):
                drawn.append(value._repr_html_())
    assert len(drawn) >= 2 and "<svg" in drawn[0]


@pytest.mark.parametrize("page", ["README.md", "docs/asking.md", "docs/api.md"])
def test_the_examples_that_use_the_demos_run(page):
    """Examples on the released model run on the demo's instead, with a demo video in place of the user's own."""
    text, names = (ROOT / page).read_text().replace("ZhuYuhan/VideoJev-4B", "runs/videojev-demo"), {}
    shutil.copy("runs/videojev-demo/sample.mp4", "cooking.mp4")
    python = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    commands = re.findall(r"^(?:\$ )?((?:jevjax|vptsl) .*runs/\w+-demo.*)", text.replace("\\\n", ""), re.MULTILINE)
    assert python or commands
    for block in python:
        exec(block, names)
    for program, *arguments in (shlex.split(command, comments=True) for command in commands):
        {"jevjax": jevjax.cli, "vptsl": vptsl_jax.cli}[program].main(arguments)
