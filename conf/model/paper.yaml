# The paper gives 32 layers and about 0.6B parameters. The widths are those of Qwen3-0.6B.
defaults: [default]

layers: 32
hidden_size: 1024
intermediate_size: 3072
heads: 16
kv_heads: 8
head_size: 128
