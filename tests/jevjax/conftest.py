import pytest

import jevjax
from jevjax import cli
from jevjax.demo import write_description
from jevjax.description import Description
from jevjax.exporting import write_shards
from jevjax.settings import Sampling
from tests.grounding_core.clock_videos import write_clock
from tests.jevjax import tiny


@pytest.fixture
def main():
    return cli.main


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A tiny model in the official layout."""
    plain, folder = tmp_path_factory.mktemp("plain"), tmp_path_factory.mktemp("checkpoint")
    write_description(plain, tiny.config(layer_types=("linear_attention", "full_attention") * 2).backbone_config)
    description = Description.of(plain)
    description.write(folder, Sampling())
    write_shards(folder, description.config, tiny.random_params(description.config))
    return folder


@pytest.fixture(scope="session")
def model(checkpoint):
    return jevjax.load(checkpoint)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Three seconds of 64 × 96 pixels."""
    return write_clock(tmp_path_factory.mktemp("clip") / "clip.mp4")
