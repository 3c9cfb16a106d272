# Models that launches name and that have no preset, with the preset of their language model.
qwen2.5-vl-3b: qwen2.5-3b
qwen2.5-vl-7b qwen2.5-omni-7b: qwen2.5-7b
qwen2.5-vl-32b: qwen2.5-32b
qwen2.5-vl-72b: qwen2.5-72b
qwen3-vl-2b: qwen3-1.7b
qwen3-vl-4b: qwen3-4b
qwen3-embedding-8b qwen3-reranker-8b qwen3-vl-embedding-8b qwen3-vl-reranker-8b: qwen3-8b
qwen3-omni-30b-a3b internvl3.5-30b-a3b: qwen3-30b-a3b
glm-4.5v glm-4.6v: glm-4.5-air
