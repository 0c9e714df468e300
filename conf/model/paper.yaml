# The paper gives 32 layers and about 0.6B parameters. The widths are ours: Qwen3-0.6B's, with a
# wider MLP in place of its larger vocabulary.
defaults: [default]

layers: 32
hidden_size: 1024
intermediate_size: 3584
heads: 16
kv_heads: 8
head_size: 128
