# Every key, at the value that the other files here start from. A preset chooses among them:
# a new study has laptop.yaml, whose values win over these.

# The decoder. Its vocabulary is the pool's, and its context is training.sequence_length.
architecture: qwen3 # any causal model_type of transformers: llama, gpt2, gemma2, ...
layers: 4
hidden_size: 128
intermediate_size: 384 # width of the MLP
heads: 4
kv_heads: null # null: as many as heads
head_size: null # null: hidden_size / heads
tie_embeddings: true
options: {} # further keys of the architecture's config, such as +model.options.attention_dropout=0.1
pretrained: null # a Hub name or folder to continue from; the sizes above are then its own
revision: null # the Hub commit of `pretrained`
