defaults: [gpu]

heldout_fraction: 0.00001
heldout_documents: 5000
shard_mb: 256.0
