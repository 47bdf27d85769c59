import pytest


@pytest.fixture(scope="package")
def finished(tmp_path_factory, private_cache):
    """The recipe of a toy run that went through without a break: 3 steps of warm-up, then 6 of full training."""
    from tests.grounding_core.toy import toy_recipe
    from tests.processes import share_compiled_code

    share_compiled_code(True)
    recipe = toy_recipe(tmp_path_factory.mktemp("finished"), test=155)
    recipe.train()
    yield recipe
    share_compiled_code(False)
