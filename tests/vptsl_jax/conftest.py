import numpy as np
import pytest

from tests.vptsl_jax.tiny import BERT, DEBERTA, WORDS, hugging_face_model
from vptsl_jax import cli


@pytest.fixture
def main():
    return cli.main


@pytest.fixture
def vptsl(command):
    return command


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """For each family, a transformers model and the folder that it saved."""
    models = {}
    for config in (BERT, DEBERTA):
        model, folder = hugging_face_model(config), tmp_path_factory.mktemp(config.model_type)
        model.save_pretrained(folder)
        models[config.model_type] = model, folder
    (models["bert"][1] / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]))
    return models


@pytest.fixture
def random():
    return np.random.default_rng(0)
