"""Training on a user's JSONL, and all that a user then does with the run."""

import dataclasses
import json
import shutil

import chex
import numpy as np
import pytest

import vptsl_jax
from grounding_core.datasets import DataSettings, load_dataset
from grounding_core.metrics import iou
from grounding_core.sharding import local_mesh, place
from tests.vptsl_jax.tiny import WORDS, write_lines, write_srt
from vptsl_jax.cli import main
from vptsl_jax.pretrained import read_hugging_face
from vptsl_jax.recipes import RECIPES
from vptsl_jax.task import VPTSLTask

FINETUNE = ("train", "vptsl-finetune")
PAPER = ("--no-cue-head", "--recut", 0)
QUICK = ("--learning-rate", 0.01, "--training.no-remat", "--training.microbatch-size", 4, "--training.validations", 1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Two videos with two questions each. An answer is two cues long."""
    folder, lines = tmp_path_factory.mktemp("data"), []
    for video, words in enumerate([WORDS[:4], WORDS[4:]]):
        write_srt(folder / f"{video}.srt", words)
        lines += [
            {"subtitles_path": f"{video}.srt", "query": f"{words[n]}?", "spans": [2 * n, 2 * n + 4]} for n in (0, 2)
        ]
    return write_lines(folder / "questions.jsonl", lines)


@pytest.fixture(scope="module")
def training(data, published):
    return (*FINETUNE, "--data", data, "--model", published["bert"][1], "--out", data.parent / "run", *QUICK, *PAPER)


@pytest.fixture(scope="module")
def run(training, data):
    main(list(map(str, training)))
    return data.parent / "run"


def read_json(path):
    return json.loads(path.read_text())


def test_fine_tuning_fits_a_small_file_and_a_rerun_has_nothing_left_to_do(run, training, vptsl, refusal):
    metrics = read_json(run / "metrics.json")
    assert list(metrics) == ["train"] and (metrics["train"]["n"], metrics["train"]["mIoU"]) == (4, 100)
    assert "100.00" in vptsl(*training) and read_json(run / "metrics.json") == metrics
    assert "cannot be resumed, as window was None" in refusal(*training, "--window", 64)


def test_a_run_from_before_a_setting_had_its_default(run, training, vptsl, refusal):
    config = read_json(run / "config.json")
    del config["membership"], config["training"]["optimizer"]
    (run / "config.json").write_text(json.dumps(config))
    assert "training.optimizer was adamw and is now muon" in refusal(*training, "--training.optimizer", "muon")
    assert "membership was True" in refusal(*training, "--no-membership")
    assert "100.00" in vptsl(*training)


def test_ask(run, data, vptsl):
    subtitles = data.parent / "0.srt"
    first, second = vptsl("ask", subtitles, "crop?", "brush?", "--model", run, "--json")
    assert (first["interval"], first["text"], first["task"]) == ([0, 4], "crop layer", "grounding")
    assert (second["id"], second["interval"], second["cues"]) == ("1", [4, 8], [2, 3])
    spans = np.triu(np.exp(np.add.outer(*second["logits"].values())))
    spans /= spans.sum()
    np.testing.assert_allclose([spans.sum(1), spans.sum(0)], list(second["probabilities"].values()), atol=1e-6)
    expected = sum(share * iou((4, 8), (2 * i, 2 * j + 2)) for (i, j), share in np.ndenumerate(spans))
    assert second["confidence"] == pytest.approx(expected, abs=2 / 512)
    assert "0:04.0 to 0:08.0" in vptsl("ask", subtitles, "brush?", "--model", run)

    model = vptsl_jax.load(str(run))
    assert json.loads(json.dumps(model.ask("crop?", subtitles=str(subtitles)).to_json())) == first
    unordered = [vptsl_jax.Cue(2 * n, 2 * n + 2, WORDS[n]) for n in (3, 1, 0, 2)]
    assert model.ask("brush?", unordered).interval == (4, 8)
    with pytest.raises(vptsl_jax.InputError, match="no cues"):
        model.ask("crop?", [])


def test_a_run_loads_from_a_hub_name(run, data, on_the_hub):
    assert vptsl_jax.load(on_the_hub(run)).ask("brush?", data.parent / "0.srt").interval == (4, 8)


def test_subtitles_of_many_windows_are_scored_to_the_last_cue(run):
    cues = [vptsl_jax.Cue(n, n + 1, WORDS[n % 8]) for n in range(600)]
    answer = vptsl_jax.load(run).ask("crop?", cues)
    assert answer.probabilities.shape == (2, 600) and (answer.probabilities > 0).all()
    np.testing.assert_allclose(answer.probabilities.sum(-1), 1, atol=1e-5)


def test_evaluate_resumes_and_score_agrees(run, data, vptsl, tmp_path):
    evaluate = ("evaluate", "--model", run, "--data", data, "--out", tmp_path)
    vptsl(*evaluate)
    assert read_json(tmp_path / "metrics.json")["all"]["mIoU"] == 100

    # As an interruption leaves it, but with a first answer that the model would not give.
    rows = json.loads((tmp_path / "journal.jsonl").read_text().splitlines()[0])
    rows[0]["interval"] = [100, 101]
    write_lines(tmp_path / "journal.jsonl", [rows])
    vptsl(*evaluate)
    assert read_json(tmp_path / "metrics.json")["all"]["mIoU"] == 75
    scored = vptsl("score", tmp_path / "predictions.jsonl", data, "--json")
    assert (scored["n"], scored["mIoU"]) == (4, 75)


def starting_point(data, **settings):
    recipe = dataclasses.replace(RECIPES["vptsl-finetune"], data=str(data), cue_head=False, **settings)
    task = VPTSLTask(recipe, load_dataset(recipe, "subtitles"))
    return task, task.initial_parameters(place(task.parameter_shapes(), local_mesh()))


def test_training_starts_from_the_encoder_or_from_a_run(run, data, published):
    folder = published["bert"][1]
    task, params = starting_point(data, model=str(folder))
    chex.assert_trees_all_equal(params["encoder"], read_hugging_face(folder, local_mesh())[1])
    assert (task.config.window, task.stages[0].loss.highlight_weight) == (512, 0.1)
    chex.assert_trees_all_equal(starting_point(data, model=str(run))[1], vptsl_jax.load(run).params)


def test_the_cue_head_with_a_sentence_encoder(data, published, vptsl, tmp_path):
    encoder, out = published["bert"][1], tmp_path / "run"
    settings = "--model", encoder, "--sentences", encoder, "--cue-head-epochs", 40, "--min-steps", 2, "--recut", 0.1
    vptsl(*FINETUNE, "--data", data, "--out", out, *QUICK, *settings)
    assert read_json(out / "metrics.json")["train"]["mIoU"] > 90
    (answer,) = vptsl("ask", data.parent / "0.srt", "brush?", "--model", out, "--json")
    assert answer["interval"] == [4, 8]


def test_the_three_ablations_are_settings(data, published):
    ablations = {"pretrained": False, "visual_prompt": False, "highlight_weight": 0}
    task, params = starting_point(data, model=str(published["bert"][1]), **ablations)
    objective = task.stages[0].loss
    assert objective.highlight_weight == 0 and not objective.module.config.visual_prompt
    assert not np.any(params["encoder"]["layers"]["query"]["bias"])


def test_the_demo_asks_about_unseen_lessons_whose_answers_move():
    recipe = RECIPES["vptsl-demo"]
    dataset = load_dataset(DataSettings(data=recipe.data), "subtitles")
    splits = {split: list(records) for split, records in dataset.splits.items()}
    assert len({record.cues for records in splits.values() for record in records}) == sum(map(len, splits.values()))
    spans = {}
    for record in splits["test"]:
        for question in record.questions:
            spans.setdefault(question.query, set()).add(question.spans)
            answer = [cue for cue in record.cues if question.spans[0][0] <= cue.start < question.spans[0][1]]
            noun = question.query.strip("?").split()[-1]
            assert [cue for cue in record.cues if noun in cue.text.lower()] == [answer[0], answer[-1]]
    assert min(map(len, spans.values())) > 5

    task, record = VPTSLTask(recipe, dataset), splits["test"][0]
    arrays = task.arrays(record, task.examples(record)[0], {}, np.random.default_rng(0))
    assert arrays["features"].shape[1] == 16 and 1 not in arrays["tokens"], "a word is unknown"


def test_mistakes_in_asking(run, data, published, refusal, tmp_path):
    subtitles = data.parent / "0.srt"
    assert "absent.srt: no such file" in refusal("ask", tmp_path / "absent.srt", "crop?", "--model", run)
    assert "is a directory" in refusal("ask", tmp_path, "crop?", "--model", run)
    assert "no questions" in refusal("ask", subtitles, "--model", run)
    assert "blank" in refusal("ask", subtitles, " ", "--model", run)
    assert "too long" in refusal("ask", subtitles, "crop " * 300, "--model", run)
    assert "text only" in refusal("ask", subtitles, "crop?", "--model", run, "--features", tmp_path / "0.npy")
    assert "is no video" in refusal("ask", subtitles, "crop?", "--model", run, "--subtitles", subtitles)
    assert "no such model folder" in refusal("ask", subtitles, "crop?", "--model", tmp_path / "absent")
    assert "not the folder of a VPTSL run" in refusal("ask", subtitles, "crop?", "--model", published["bert"][1])


def widen(run):
    config = read_json(run / "model/config.json")
    config["encoder"]["intermediate_size"] += 8
    (run / "model/config.json").write_text(json.dumps(config))


def truncate_weights(run):
    for path in run.glob("checkpoints/*/params/**/d/*"):
        path.write_bytes(path.read_bytes()[:10])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: shutil.rmtree(run / "checkpoints"), "no checkpoint yet"),
        (lambda run: (run / "model/tokenizer.json").write_text("{"), "not a readable tokenizer"),
        (lambda run: (run / "model/config.json").write_text("{}"), "not a supported model"),
        (widen, "where the config needs (2, 32"),
        (truncate_weights, "its files are missing or damaged"),
    ],
)
def test_a_damaged_run_is_refused(run, data, refusal, tmp_path, damage, message):
    damage(shutil.copytree(run, tmp_path / "run"))
    assert message in refusal("ask", data.parent / "0.srt", "crop?", "--model", tmp_path / "run")


def test_mistakes_in_training(run, data, refusal, tmp_path):
    train, file = (*FINETUNE, "--model", run, "--out", tmp_path / "out"), tmp_path / "faulty.jsonl"
    line = {"subtitles_path": str(data.parent / "0.srt"), "query": "crop?", "spans": [0, 4]}
    assert "add --data" in refusal(*train)
    assert "faulty.jsonl: neither a file" in refusal(*train, "--data", file)
    file.write_text(json.dumps(line) + "\n{oops\n")
    assert "faulty.jsonl:2: " in refusal(*train, "--data", file)
    write_lines(file, [line | {"subtitles_path": "absent.srt"}])
    assert "absent.srt: no such file" in refusal(*train, "--data", file)
    write_lines(file, [line | {"options": ["yes", "no"], "answer_index": 0}])
    assert "VPTSL only finds spans" in refusal(*train, "--data", file)
    write_lines(file, [line, line | {"options": ["yes", "no"], "answer_index": 0, "split": "test"}])
    assert "VPTSL only finds spans" in refusal(*train, "--data", file)
    assert not any(tmp_path.glob("out/checkpoints/*")), "it was refused only after training"
    np.save(tmp_path / "0.npy", np.zeros((8, 5)))
    write_lines(file, [line | {"features_path": "0.npy"}])
    assert "features of width none, but the data has 5" in refusal(*train, "--data", file)
    assert "holds the model" in refusal(*FINETUNE, "--data", data, "--model", run, "--out", run)
