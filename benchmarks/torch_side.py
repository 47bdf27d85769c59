"""What the peer's side of every model row shares."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.initialization import no_init_weights

from benchmarks.measuring import Setting, random_tensor


def fill(module: Any, prefix: str) -> Any:
    for name, parameter in module.named_parameters():
        parameter.data = torch.from_numpy(random_tensor(prefix + name, tuple(parameter.shape)))
    return module


def random_model(config: dict[str, Any], prefix: str = "") -> Any:
    """transformers picks SDPA for the models that have it."""
    with no_init_weights():
        return fill(transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**config)), prefix).eval()


def variants(function: Callable[..., Any], setting: Setting) -> list[Callable[..., Any]]:
    return [function, torch.compile(function)] if setting.device == "cuda" else [function]


def stepper(module: Any, setting: Setting) -> Callable[[Callable[[], Any]], list[float]]:
    """Takes one step of fused AdamW on a loss, with clipping. Gives the loss and the gradient's norm."""
    parameters = list(module.parameters())
    optimizer = torch.optim.AdamW(parameters, 1e-5, fused=True)

    def step(compute_loss: Callable[[], Any]) -> list[float]:
        with torch.autocast(setting.device, torch.bfloat16, setting.dtype == "bfloat16"):
            loss = compute_loss()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return [loss.item(), norm.item()]

    return step
