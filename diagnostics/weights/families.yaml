# What each family calls its matrices. A name is the part of a tensor's name after the layer's
# number, without ".weight". A stack of layers takes each name from the family that knows most of
# its names, or from the earlier one in a tie. A mapping file has the same form.
version: 1

# A tensor belongs to a part if a dotted piece of its name is listed here; else to the decoder.
parts:
  projector: [connector, deepstack_merger_list, merger, mlp1, mm_projector, multi_modal_projector,
              projector]
  vision: [image_encoder, vision_encoder, vision_model, vision_tower, visual]

families:
  # Also SmolLM2, Qwen2 and 3, Mistral, Gemma 1 to 3, OLMo, and the decoders of Qwen3-VL,
  # InternVL3.5, AndesVL and SmolVLM.
  llama:
    names:
      self_attn.q_proj: q_proj
      self_attn.k_proj: k_proj
      self_attn.v_proj: v_proj
      self_attn.o_proj: o_proj
      mlp.gate_proj: gate_proj
      mlp.up_proj: up_proj
      mlp.down_proj: down_proj
  phi3:
    names:
      self_attn.qkv_proj: qkv_proj
      self_attn.o_proj: o_proj
      mlp.gate_up_proj: gate_up_proj
      mlp.down_proj: down_proj
  # Its linear attention has the name of Phi-3's, and another layout.
  minimax:
    model_types: [minimax, minimax_m1, minimax_text_01]
    interleaved: true
    names:
      self_attn.qkv_proj: qkv_proj
      self_attn.out_proj: o_proj
      self_attn.o_proj: o_proj
  qwen3_moe:
    names:
      mlp.gate: router
      mlp.experts.*.gate_proj: gate_proj
      mlp.experts.*.up_proj: up_proj
      mlp.experts.*.down_proj: down_proj
      mlp.experts.gate_up_proj: gate_up_proj
      mlp.experts.down_proj: down_proj
  # As it is saved; also PhiMoE and MiniMax. In memory it has the names of qwen3_moe.
  mixtral:
    names:
      block_sparse_moe.gate: router
      block_sparse_moe.experts.*.w1: gate_proj
      block_sparse_moe.experts.*.w3: up_proj
      block_sparse_moe.experts.*.w2: down_proj
  granite_moe:
    names:
      block_sparse_moe.router.layer: router
      block_sparse_moe.input_linear: gate_up_proj
      block_sparse_moe.output_linear: down_proj
      # In memory:
      block_sparse_moe.router: router
      block_sparse_moe.experts.gate_up_proj: gate_up_proj
      block_sparse_moe.experts.down_proj: down_proj
  llama4:
    names:
      feed_forward.router: router
      feed_forward.experts.gate_up_proj: gate_up_proj
      feed_forward.experts.down_proj: down_proj
      feed_forward.gate_proj: gate_proj
      feed_forward.up_proj: up_proj
      feed_forward.down_proj: down_proj
  # Meta's own Llama, and torchtitan's. The rows of wq and wk are in another order than
  # transformers has them, which leaves their spectra as they are.
  torchtitan:
    names:
      attention.wq: q_proj
      attention.wk: k_proj
      attention.wv: v_proj
      attention.qkv_linear.wq: q_proj
      attention.qkv_linear.wk: k_proj
      attention.qkv_linear.wv: v_proj
      attention.wo: o_proj
      feed_forward.w1: gate_proj
      feed_forward.w3: up_proj
      feed_forward.w2: down_proj
      moe.router.gate: router
      moe.experts.w1: gate_proj
      moe.experts.w3: up_proj
      moe.experts.w2: down_proj
      moe.experts.w1_EFD: gate_proj
      moe.experts.w3_EFD: up_proj
      moe.experts.w2_EDF: down_proj
      moe.routed_experts.w1: gate_proj
      moe.routed_experts.w3: up_proj
      moe.routed_experts.w2: down_proj
  torchtitan_fused:
    interleaved: true
    names:
      attention.qkv_linear.wqkv: qkv_proj
  dbrx:
    names:
      norm_attn_norm.attn.Wqkv: qkv_proj
      norm_attn_norm.attn.out_proj: o_proj
      ffn.router.layer: router
      ffn.experts.mlp.w1: gate_proj
      ffn.experts.mlp.v1: up_proj
      ffn.experts.mlp.w2: down_proj
  # Also BLOOM. ChatGLM has these names too, and another layout.
  falcon:
    model_types: [falcon, bloom]
    interleaved: true
    names:
      self_attention.query_key_value: qkv_proj
      self_attention.dense: o_proj
      mlp.dense_h_to_4h: up_proj
      mlp.dense_4h_to_h: down_proj
  olmo_core:
    names:
      feed_forward_moe.router: router
      feed_forward_moe.experts.mlp.w1: gate_proj
      feed_forward_moe.experts.mlp.w3: up_proj
      feed_forward_moe.experts.mlp.w2: down_proj
      attention.w_qkv: qkv_proj
      attention.w_q: q_proj
      attention.w_k: k_proj
      attention.w_v: v_proj
      attention.w_out: o_proj
      feed_forward.w1: gate_proj
      feed_forward.w3: up_proj
      feed_forward.w2: down_proj
  gpt_oss:
    model_types: [gpt_oss]
    interleaved: true
    names:
      mlp.router: router
      mlp.experts.gate_up_proj: gate_up_proj
      mlp.experts.down_proj: down_proj
  # As transformers names it in memory: gpt-oss's names, with gate and up in halves.
  phimoe:
    names:
      mlp.router: router
      mlp.experts.gate_up_proj: gate_up_proj
      mlp.experts.down_proj: down_proj
  gpt2:
    transposed: true
    names:
      attn.c_attn: qkv_proj
      attn.c_proj: o_proj
      mlp.c_fc: up_proj
      mlp.c_proj: down_proj
  pythia:
    interleaved: true
    names:
      attention.query_key_value: qkv_proj
      attention.dense: o_proj
      mlp.dense_h_to_4h: up_proj
      mlp.dense_4h_to_h: down_proj
  # The vision encoders of SmolVLM and Gemma 3, and CLIP.
  siglip:
    names:
      self_attn.q_proj: q_proj
      self_attn.k_proj: k_proj
      self_attn.v_proj: v_proj
      self_attn.out_proj: o_proj
      mlp.fc1: up_proj
      mlp.fc2: down_proj
  qwen3_vl_vision:
    names:
      attn.qkv: qkv_proj
      attn.proj: o_proj
      mlp.linear_fc1: up_proj
      mlp.linear_fc2: down_proj
  # Also timm's ViT.
  internvl_vision:
    names:
      attn.qkv: qkv_proj
      attn.proj: o_proj
      mlp.fc1: up_proj
      mlp.fc2: down_proj
  internvl_hf_vision:
    names:
      attention.q_proj: q_proj
      attention.k_proj: k_proj
      attention.v_proj: v_proj
      attention.projection_layer: o_proj
      mlp.fc1: up_proj
      mlp.fc2: down_proj
  andesvl_vision:
    names:
      attn.qkv: qkv_proj
      attn.proj: o_proj
      mlp.fc1: gate_proj
      mlp.fc3: up_proj
      mlp.fc2: down_proj
  # Also BERT.
  vit:
    names:
      attention.attention.query: q_proj
      attention.attention.key: k_proj
      attention.attention.value: v_proj
      attention.self.query: q_proj
      attention.self.key: k_proj
      attention.self.value: v_proj
      attention.output.dense: o_proj
      intermediate.dense: up_proj
      output.dense: down_proj
  dinov2:
    names:
      attention.attention.query: q_proj
      attention.attention.key: k_proj
      attention.attention.value: v_proj
      attention.output.dense: o_proj
      mlp.fc1: up_proj
      mlp.fc2: down_proj
      mlp.weights_in: gate_up_proj
      mlp.weights_out: down_proj
  # ViT and DINOv2 as transformers names them in memory.
  vit_module:
    names:
      attention.q_proj: q_proj
      attention.k_proj: k_proj
      attention.v_proj: v_proj
      attention.o_proj: o_proj
      mlp.fc1: up_proj
      mlp.fc2: down_proj
      mlp.gate_proj: gate_proj
      mlp.up_proj: up_proj
      mlp.down_proj: down_proj
