"""python train.py [RECIPE] [--setting VALUE]: trains a recipe, or without one both demos."""

import importlib.util
import sys
from pathlib import Path


def main(arguments: list[str]) -> None:
    if importlib.util.find_spec("grounding_data") is None:
        sys.exit(
            f"train.py: install the project first: {sys.executable} -m pip install -e {Path(__file__).resolve().parent}"
        )

    import vptsl_jax.recipes
    from grounding_core.commands import train_command, user_facing

    recipes = {**vptsl_jax.recipes.RECIPES}
    with user_facing("train.py"):
        train_command("python train.py", recipes, arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
