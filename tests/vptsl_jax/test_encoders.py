import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
import torch
from flax.traverse_util import flatten_dict
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

import vptsl_jax
from grounding_core.configs import read_tokenizer
from grounding_core.sharding import local_mesh
from grounding_core.training.checkpoints import restore_tree
from tests.shared import shared
from tests.vptsl_jax.tiny import DEBERTA
from vptsl_jax.encoders import make_encoder
from vptsl_jax.encoders.deberta import distance_scores
from vptsl_jax.encoders.names import tensor_names
from vptsl_jax.passage import TextEncoder
from vptsl_jax.pretrained import FlaxEncoder, read_hugging_face


@pytest.mark.parametrize(("family", "lengths"), [("bert", [40, 23]), ("deberta-v2", [1130, 600])])
def test_outputs_and_gradients_match_transformers(published, family, lengths, random):
    theirs, folder = published[family]
    config, params = read_hugging_face(folder, local_mesh())
    lengths, positions = np.array(lengths), np.arange(max(lengths))
    mask = positions < lengths[:, None]
    tokens = random.integers(1, config.vocab_size, mask.shape)
    segments = (positions >= np.array([[5], [9]])).astype(int)
    # Scaled so that the gradients are of order one at any length.
    probe = (random.normal(size=(*mask.shape, config.hidden_size)) * mask[..., None] / mask.sum() ** 0.5).astype("f")

    def objective(params):
        states = make_encoder(config, remat=True).apply({"params": params}, tokens, segments, lengths)
        return (states * probe).sum(), states

    gradients, states = jax.jit(jax.grad(objective, has_aux=True))(params)
    inputs = {"input_ids": tokens, "attention_mask": mask.astype(int), "token_type_ids": segments}
    expected = theirs(**{name: torch.tensor(values) for name, values in inputs.items()}).last_hidden_state
    (expected * torch.tensor(probe)).sum().backward()

    np.testing.assert_allclose(np.asarray(states)[mask], expected.detach().numpy()[mask], rtol=0, atol=1e-4)
    for path, gradient in flatten_dict(jax.device_get(gradients), sep=".").items():
        for layer, name in np.ndenumerate(tensor_names(config, path)):
            wanted = theirs.get_parameter(str(name)).grad
            np.testing.assert_allclose(gradient[layer], wanted, rtol=0, atol=1e-4, err_msg=name)


def test_every_distance_has_the_bucket_that_transformers_gives_it():
    assert (DEBERTA.position_buckets, DEBERTA.max_position_embeddings) == (256, 512)
    distances = np.arange(-DEBERTA.longest_window, DEBERTA.longest_window)
    expected = (make_log_bucket_position(torch.tensor(distances), 256, 512).long() + 256).clamp(0, 511)
    np.testing.assert_array_equal(DEBERTA.bucket(distances), expected)


@pytest.mark.parametrize("length", [1, 7, 128, 129, 700])
def test_distance_scores_match_an_index_for_each_pair(length, random):
    x, table = random.normal(size=(2, length, 4)).astype("f"), random.normal(size=(2, 512, 4)).astype("f")
    buckets = DEBERTA.bucket(np.arange(length)[:, None] - np.arange(length))
    expected = np.take_along_axis(x @ table.swapaxes(1, 2), buckets[None], axis=2)
    scores = jax.jit(distance_scores, static_argnums=2)(x, table, DEBERTA.bucket)
    np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-5)


def assert_holds_the_weights(converted, model, folder):
    config, target = read_hugging_face(folder, local_mesh())
    assert FlaxEncoder.of(converted).config == config
    for path, leaf in flatten_dict(jax.device_get(restore_tree(converted / "params", target)), sep=".").items():
        for layer, name in np.ndenumerate(tensor_names(config, path)):
            np.testing.assert_array_equal(leaf[layer], model.get_parameter(str(name)).detach())


def test_convert_from_safetensors(published, vptsl, refusal, tmp_path):
    model, folder = published["bert"]
    vptsl("convert", folder, tmp_path / "flax")
    assert_holds_the_weights(tmp_path / "flax", model, folder)
    assert TextEncoder(read_tokenizer(tmp_path / "flax/tokenizer.json"))(["Crop layer"]) == [[5, 6]]
    assert "is not empty" in refusal("convert", folder, tmp_path / "flax")


def test_convert_deberta_as_it_is_published(published, tmp_path):
    """A pytorch_model.bin with a prefix and pre-training's leftovers, and a SentencePiece model alone."""
    import sentencepiece

    real, model = shared("data/model_configs/deberta-v3-large"), published["deberta-v2"][0]
    folder = shutil.copytree(real, tmp_path / "published", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    sizes = {name: value for name, value in dataclasses.asdict(DEBERTA).items() if "size" in name or "num_" in name}
    (folder / "config.json").write_text(json.dumps(json.loads((real / "config.json").read_text()) | sizes))
    leftovers = ("deberta.embeddings.position_embeddings.weight", "lm_predictions.lm_head.bias")
    tensors = {f"deberta.{name}": tensor for name, tensor in model.state_dict().items()}
    torch.save(tensors | dict.fromkeys(leftovers, torch.zeros(3)), folder / "pytorch_model.bin")

    vptsl_jax.convert(folder, tmp_path / "flax")
    assert_holds_the_weights(tmp_path / "flax", model, folder)
    encode = TextEncoder(read_tokenizer(tmp_path / "flax/tokenizer.json"))
    texts = ["How do I crop a layer?", "Wrap the  ankle, then re-check it: 3.5 cm.", "Crème brûlée isn't ﬁne… ５ ㎏"]
    assert encode(texts) == sentencepiece.SentencePieceProcessor(str(real / "spm.model")).encode(texts)
    assert (encode.cls, encode.sep) == (1, 2)
    assert not {0, 1, 2} & set(encode(["say [SEP] or [CLS][PAD]"])[0])


@pytest.mark.parametrize(
    ("changes", "removed", "message"),
    [
        ({"model_type": "gpt2"}, None, "is a gpt2, not a DeBERTa-v3 or BERT"),
        ({"hidden_act": "relu"}, None, "hidden_act"),
        ({"num_hidden_layers": 3}, None, "encoder.layer.2."),
        ({"num_hidden_layers": 1}, None, "is unknown"),
        ({"intermediate_size": 8}, None, "has shape"),
        ({}, "model.safetensors", "no weights"),
        ({}, "vocab.txt", "has no tokenizer.json"),
        ({}, "config.json", "config.json: No such file"),
    ],
)
def test_a_wrong_encoder_is_refused(published, refusal, tmp_path, changes, removed, message):
    folder = shutil.copytree(published["bert"][1], tmp_path / "wrong")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))
    if removed:
        (folder / removed).unlink()
    assert message in refusal("convert", folder, tmp_path / "flax")
    assert not (tmp_path / "flax").exists()
