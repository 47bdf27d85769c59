"""python train.py [RECIPE] [--setting VALUE]: trains a recipe, or without one both demos."""

import argparse
import dataclasses
import importlib.util
import sys
from pathlib import Path

_DEMOS = ("videojev-demo", "vptsl-demo")


def main(arguments: list[str]) -> None:
    if importlib.util.find_spec("grounding_data") is None:
        clone = Path(__file__).resolve().parent
        sys.exit(f"train.py: install the project first: {sys.executable} -m pip install -e {clone}")

    import jevjax.recipes
    import vptsl_jax.recipes
    from grounding_core.commands import train_command, user_facing
    from grounding_core.showing.terminal import results_table

    recipes = {**jevjax.recipes.RECIPES, **vptsl_jax.recipes.RECIPES}
    with user_facing("train.py", recipes.values()):
        if arguments and not arguments[0].startswith("--out"):
            train_command("python train.py", recipes, arguments)
            return
        parser = argparse.ArgumentParser("python train.py")
        parser.add_argument("--out", type=Path, default=Path("runs"))
        out = parser.parse_args(arguments).out
        results = {name: dataclasses.replace(recipes[name], out=out / name).train() for name in _DEMOS}
        print(results_table({name: {"test": metrics["test"]} for name, metrics in results.items()}))


if __name__ == "__main__":
    main(sys.argv[1:])
