tokenizer:
  vocab_size: 2048  # of the byte-level BPE that is trained on the pool
  name: null        # a Hub name or folder to load instead
  revision: null
  sample_mb: 8.0    # how much text the BPE is trained on
  equal_sources: false  # true: on as much of each source as of any other
document_bytes: 2048    # longer records are cut into documents of half to all of this size
heldout_fraction: 0.05  # of whole records, chosen by content hash
heldout_documents: 200  # how many are kept for scoring, in and out of domain each
domain_bytes: 64000     # more records are held out until each domain has this much; 0 for none
validation_bytes: 96000 # of other records again, for choosing settings on; 0 for none
heldout_by: domain      # or source: what counts as a domain in these two
twins_by_id: true       # false: ids that are bare numbers mark twins only if the texts are alike
shard_mb: 32.0          # text in a shard: the unit of parallel and resumed work
