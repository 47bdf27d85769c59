"""The dimensions of the published models, as their `config.json` gives them."""

from typing import Any

_DEBERTA = {
    "model_type": "deberta-v2",
    "vocab_size": 128_100,
    "position_buckets": 256,
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": "p2c|c2p",
}
DEBERTA_BASE: dict[str, Any] = _DEBERTA | {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
}
DEBERTA_LARGE: dict[str, Any] = _DEBERTA | {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
}


def _qwen(layers: int, vision: tuple[int, int, int, int], **text: int) -> dict[str, Any]:
    return {
        "model_type": "qwen3_5_moe" if "num_experts" in text else "qwen3_5",
        "text_config": {
            "vocab_size": 248_320,
            "max_position_embeddings": 262_144,
            "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * (layers // 4),
            "num_hidden_layers": layers,
            "num_attention_heads": 16,
            "head_dim": 256,
            "rope_parameters": {"rope_theta": 1e7, "partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10]},
            "linear_num_key_heads": 16,
            "linear_num_value_heads": 32,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
            **text,
        },
        "vision_config": dict(zip(("depth", "hidden_size", "intermediate_size", "num_heads"), vision, strict=True))
        | {"out_hidden_size": text["hidden_size"], "num_position_embeddings": 2304},
    }


def qwen_800m(layers: int = 24) -> dict[str, Any]:
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2, "linear_num_value_heads": 16}
    return _qwen(layers, (12, 768, 3072, 12), hidden_size=1024, intermediate_size=3584, **heads)


def qwen_4b(layers: int = 32) -> dict[str, Any]:
    return _qwen(layers, (24, 1024, 4096, 16), hidden_size=2560, intermediate_size=9216, num_key_value_heads=4)


def qwen_35b(layers: int = 40) -> dict[str, Any]:
    experts = {
        "num_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    }
    return _qwen(layers, (27, 1152, 4304, 16), hidden_size=2048, num_key_value_heads=2, **experts)
