"""Builds models with transformers on the meta device, and prints one JSON line for each: its config and its counts.

An argument is a model_type, for that family's default config, or the path of a config.json.
"""

import json
import re
import sys

import torch
import transformers as hf
from transformers.models.auto import modeling_auto as auto

VISION = re.compile(r"vision|visual|projector|patch_merge")
LEFT_OUT = re.compile(r"audio|(^|\.)mtp")

# The least that these default configs need to be a model that runs.
COMPLETIONS: dict[str, dict[str, object]] = {
    "deepseek_v2": {"num_experts_per_tok": 6},
    "gemma3": {"vision_config": {"vision_use_head": False}},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128},
    "llama4": {"vision_config": {"intermediate_size": 3072, "vision_output_dim": 4096}},
    "longcat_flash": {"zero_expert_num": 0},  # transformers gives weights to the experts that have none
    "ministral": {"head_dim": 128},
}
INDEXER = {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 256, "indexer_budget": 2048, "indexer_compress_ratio": 4}
COMPLETIONS |= {"qwen4_exp_text": dict(INDEXER), "qwen4_exp": {"text_config": dict(INDEXER)}}


def build(config: hf.PretrainedConfig) -> torch.nn.Module | None:
    """Returns the model with its head, or None for the text part of a larger model, which has no head of its own."""
    if config.model_type in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        return hf.AutoModelForImageTextToText.from_config(config)
    if config.model_type in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return hf.AutoModelForCausalLM.from_config(config)
    return None


def count(name: str) -> dict[str, object] | None:
    if not name.endswith(".json") and name not in hf.CONFIG_MAPPING:
        return None
    config = hf.AutoConfig.from_pretrained(name, trust_remote_code=False) if name.endswith(".json") else hf.CONFIG_MAPPING[name](**COMPLETIONS.get(name, {}))
    written = config.to_json_string(use_diff=False)
    with torch.device("meta"):
        model = build(config)
    if model is None:
        return None
    sizes = {key: p.numel() for key, p in model.named_parameters() if not LEFT_OUT.search(key)}
    vision = sum(n for key, n in sizes.items() if VISION.search(key))
    return {"name": name, "config": written, "total": sum(sizes.values()) - vision, "vision": vision}


def main() -> None:
    hf.logging.set_verbosity_error()
    for name in sys.argv[1:]:
        try:
            row = count(name)
        except Exception as error:  # the caller names it
            row = {"name": name, "error": f"{type(error).__name__}: {error}"}
        if row:
            print(json.dumps(row))


if __name__ == "__main__":
    main()
