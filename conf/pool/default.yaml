tokenizer:
  vocab_size: 2048  # of the byte-level BPE that is trained on the pool
  name: null        # a Hub name or folder to load instead
  revision: null
  sample_mb: 8.0    # how much text the BPE is trained on
document_bytes: 2048    # longer records are cut into documents of half to all of this size
heldout_fraction: 0.05  # of whole records, chosen by content hash
heldout_documents: 200  # how many are kept for scoring, in and out of domain each
shard_mb: 32.0          # text in a shard: the unit of parallel and resumed work
