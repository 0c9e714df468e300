# 79M parameters besides the embeddings.
defaults: [default]

layers: 12
hidden_size: 768
intermediate_size: 2176
heads: 12
kv_heads: 4
