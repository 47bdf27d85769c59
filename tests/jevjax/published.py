"""The dimensions of the published backbones."""

_PERIOD = ["linear_attention"] * 3 + ["full_attention"]
_TEXT = {
    "vocab_size": 248_320,
    "max_position_embeddings": 262_144,
    "num_attention_heads": 16,
    "head_dim": 256,
    "rope_parameters": {"rope_theta": 1e7, "partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10]},
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}
_VISION = {"num_heads": 16, "num_position_embeddings": 2304}

QWEN_4B = {
    "model_type": "qwen3_5",
    "text_config": _TEXT
    | {"hidden_size": 2560, "intermediate_size": 9216, "layer_types": _PERIOD * 8, "num_key_value_heads": 4},
    "vision_config": _VISION | {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "out_hidden_size": 2560},
}
QWEN_35B = {
    "model_type": "qwen3_5_moe",
    "text_config": _TEXT
    | {"hidden_size": 2048, "layer_types": _PERIOD * 10, "num_key_value_heads": 2}
    | {
        "num_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    },
    "vision_config": _VISION | {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "out_hidden_size": 2048},
}
