"""The tiny DeBERTa that the demo starts from, written as `convert` would write a real one."""

from pathlib import Path


def demo_encoder() -> Path:
    raise NotImplementedError
