# How each vision encoder's vision_config maps to model.vision. Rows are as in families.yaml.
# In a projector, $key is a width that the config gives.

.vit:
  keys:
    vision.layers: [num_hidden_layers, depth]
    vision.hidden: hidden_size
    vision.heads: [num_attention_heads, num_heads]
    vision.head_dim: head_dim
    vision.ffn: intermediate_size
    vision.patch: [in_channels*temporal_patch_size*patch_size*patch_size, num_channels*patch_size*patch_size]
    vision.merge: spatial_merge_size*spatial_merge_size
  defaults: {num_channels: 3, in_channels: 3}
  only: {^vision_feature_layer: -1, vision_feature_layer: -1, ^language_model_only: false}
  inert: [hidden_act, hidden_activation, projector_hidden_act, image_size, vocab_size, vision_feature_select_strategy, is_encoder_decoder,
    "image_*", "*_tokens_per_image"]

qwen3_vl:
  like: .vit
  keys: {vision.positions: num_position_embeddings}
  implies: {vision.patch_bias: true, vision.projector: "layer_norm, merge, square+bias, activation, $out_hidden_size+bias"}
  defaults: {num_position_embeddings: 2304, temporal_patch_size: 2, spatial_merge_size: 2}
  rules: [deepstack]

qwen2_5_vl:
  like: .vit
  implies: {vision.mlp: swiglu, vision.norm: rms, vision.projector: "rms_norm, merge, square+bias, activation, $out_hidden_size+bias"}
  defaults: {temporal_patch_size: 2, spatial_merge_size: 2}
  only: {in_chans: 3}
  rules: [qwen_vision_window]
  inert: [tokens_per_second, spatial_patch_size]

glm5_next:
  like: .vit
  implies:
    vision.mlp: swiglu
    vision.norm: rms
    vision.qk_norm: true
    vision.patch_bias: true
    vision.projector: rms_norm, merge, $out_hidden_size+bias, square, layer_norm, activation, $projection_intermediate_size+swiglu, $out_hidden_size
  defaults: {temporal_patch_size: 2, spatial_merge_size: 2}
  only: {attention_bias: true}

pixtral:
  like: .vit
  keys: {vision.merge: ^spatial_merge_size*^spatial_merge_size}
  implies: {vision.mlp: swiglu, vision.norm: rms, vision.bias: false, vision.input_norm: true,
    vision.projector: "rms_norm, merge, $hidden_size, hidden, activation, hidden"}
  defaults: {spatial_merge_size: 2}
  only: {^multimodal_projector_bias: false}

minimax_m3:
  like: .vit
  keys:
    vision.patch: [num_channels*img_token_compression_config.temporal_patch_size*patch_size*patch_size, num_channels*temporal_patch_size*patch_size*patch_size]
    vision.merge: [img_token_compression_config.spatial_merge_size*img_token_compression_config.spatial_merge_size, spatial_merge_size*spatial_merge_size]
  implies:
    vision.input_norm: true
    vision.projector: $^projector_hidden_size+bias, activation, hidden+bias, merge, $^projector_hidden_size+bias, activation, hidden+bias
  defaults: {temporal_patch_size: 2, spatial_merge_size: 2}
  only: {^multimodal_projector_bias: true, position_embedding_type: rope, ^num_reward_heads: 0}
  inert: [img_token_compression_config, process_image_mode, projection_dim, merged_hidden_size, vision_segment_max_frames]

# Gemma 3's encoder. The pooling head that transformers adds by default is not in the published models.
siglip:
  like: .vit
  implies: {vision.patch_bias: true, vision.projector: "layer_norm, pool, rms_norm, hidden"}
  defaults: {image_size: 224, mm_tokens_per_image: 256, vision_use_head: true}
  only: {vision_use_head: false}
  rules: [siglip]

gemma4:
  like: .vit
  keys: {vision.positions: 2*position_embedding_size, vision.merge: pooling_kernel_size*pooling_kernel_size}
  implies: {vision.mlp: swiglu, vision.norm: rms, vision.bias: false, vision.qk_norm: true, vision.sandwich_norm: true, vision.projector: "pool, hidden"}
  defaults: {head_dim: 64, position_embedding_size: 10240, pooling_kernel_size: 3}
  only: {attention_bias: false}
  rules: [no_grouped_heads]
  inert: [default_output_length, global_head_dim, standardize, use_clipped_linears]

llama4:
  like: .vit
  implies: {vision.input_norm: true, vision.merge: 4,
    vision.projector: "layer_norm, merge, $projector_input_dim, activation, $projector_output_dim, activation, hidden"}
  only: {pixel_shuffle_ratio: 0.5, multi_modal_projector_bias: false}
  rules: [llama4_positions]

# From Megatron-Bridge's models/kimi and the sum of the published tensors.
kimi_k3:
  like: .vit
  keys:
    vision.layers: vt_num_hidden_layers
    vision.hidden: vt_hidden_size
    vision.heads: vt_num_attention_heads
    vision.head_dim: qkv_hidden_size/vt_num_attention_heads
    vision.ffn: vt_intermediate_size
    vision.positions: init_pos_emb_height*init_pos_emb_width
    vision.merge: merge_kernel_size.0*merge_kernel_size.1
  implies: {vision.norm: rms, vision.bias: false, vision.projector: "rms_norm, merge, square, activation, hidden, rms_norm"}
  only: {attn_bias: false, linear_bias: false, patch_embed_proj_bias: false, mlp_type: mlp2, mm_projector_type: patchmergerv2,
    norm_type: rmsnorm, pos_emb_type: divided_fixed, merge_type: sd2_tpool}
  inert: [activation_func, init_pos_emb_time, mm_hidden_size, text_hidden_size, pos_emb_interpolation_mode]

# Kimi K2.5's. The maker's code and transformers name its keys apart.
kimi_k25:
  like: .vit
  keys:
    vision.layers: [vt_num_hidden_layers, num_hidden_layers]
    vision.hidden: [vt_hidden_size, hidden_size]
    vision.heads: [vt_num_attention_heads, num_attention_heads]
    vision.ffn: [vt_intermediate_size, intermediate_size]
    vision.positions: [init_pos_emb_height*init_pos_emb_width, pos_emb_height*pos_emb_width]
    vision.merge: merge_kernel_size.0*merge_kernel_size.1
  implies: {vision.patch_bias: true, vision.projector: "layer_norm, layer_norm, merge, square+bias, activation, hidden+bias"}
  only: {mm_projector_type: patchmerger, pos_emb_type: divided_fixed, merge_type: sd2_tpool, video_attn_type: spatial_temporal}
  inert: ["*pos_emb_time", mm_hidden_size, text_hidden_size, use_unified_vision_chunk, projection_hidden_size]
