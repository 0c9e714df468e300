seeds:
- 0
- 1
- 2
keep_runs: false
matrix:
  conditions:
  - aligned
  - coverage
  - frequency
  - lr_control
  - repetition
  follow_ups:
  - deduplicated
  - duplicated
  - random_removal
  runs:
  - aligned
  - coverage
  - frequency
  - lr_control
  - repetition
  - deduplicated
  - duplicated
  - random_removal
  start: runs/coverage
conf_fingerprint: 91d602e696dab2fced91eff32b0f5ef5
source:
  kind: sotu
  paths: []
  text_field: null
  domain_field: null
  group_field: null
  skip_bad_rows: false
  max_records: null
  weight: 1.0
  mix: {}
  out_of_domain:
  - builtin:bible
pool:
  tokenizer:
    vocab_size: 2048
    name: null
    revision: null
    sample_mb: 8.0
  document_bytes: 2048
  heldout_fraction: 0.05
  heldout_documents: 200
  shard_mb: 32.0
decontamination:
  ngram: 13
  min_words: 5
  keep: []
model:
  architecture: qwen3
  layers: 4
  hidden_size: 128
  intermediate_size: 384
  heads: 4
  kv_heads: null
  head_size: null
  tie_embeddings: true
  options: {}
  pretrained: null
  revision: null
training:
  steps: 360
  batch_size: 8
  sequence_length: 128
  learning_rate: 0.002
  schedule: cosine
  warmup_fraction: 0.1
  decay_fraction: 0.2
  final_rate_fraction: 0.1
  weight_decay: 0.1
  beta1: 0.9
  beta2: 0.95
  epsilon: 1.0e-08
  max_grad_norm: 1.0
  precision: float32
  freeze: []
  checkpoints:
  - 0.027777778
  - 0.277777778
  - 0.555555556
  - 0.833333333
  save_every: 100
tuning:
  enabled: true
  start: null
  pretrained: null
  revision: null
  removed_fraction: 0.75
  packing: true
  packing_with_images: true
  fill: null
  training:
    steps: 200
    batch_size: 4
    sequence_length: 128
    learning_rate: 0.001
    checkpoints:
    - 0.5
    freeze: []
  vision:
    enabled: false
    image_size: 64
    patch_size: 16
    layers: 2
    hidden_size: 64
    intermediate_size: 128
    heads: 4
    frozen: []
instructions:
  generator: words
  examples: 40000
  dominant_share: 0.7
  seed: 0
  train: []
  test: []
  unseen: []
  hub:
    name: null
    subset: null
    split: train
    test_split: null
    revision: null
  fields: {}
  image_folder: null
  skip_bad_rows: false
  max_records: null
  test_fraction: 0.05
  rewordings: {}
  template: 'Q: {prompt}

    A:'
  near: null
  test_items: 48
  max_new_tokens: 256
benchmarks:
  heldout_in_domain:
    heldout: in_domain
    category: heldout
    limit: 96
    max_characters: 440
  heldout_out_of_domain:
    heldout: out_of_domain
    category: heldout
    limit: 48
    max_characters: 360
  heldout_rare_tokens:
    heldout: rare_tokens
    category: heldout
    limit: 96
    max_characters: 440
    rare_share: 0.1
  facts:
    generator: facts
    category: knowledge
    limit: 192
    families: 8
    train_items: 8000
comparison:
  primary:
  - metric: well_conditioned_pct
    direction: higher
    tolerance: 1.0
  - metric: heldout_in_domain/bits_per_byte
    direction: lower
    tolerance: 0.01
  exploratory: []
  power: 0.8
  figure_formats:
  - svg
launcher:
  engine: auto
  zero_stage: 2
  processes: 1
  nodes: 1
  main_address: null
  main_port: null
  device: auto
  micro_batch_size: null
  activation_checkpointing: false
  attention: null
  compile: null
  deterministic: false
  timeout_minutes: 30.0
  log_every: 10
  trackers: []
  slurm:
    default:
      partition: null
      account: null
      qos: null
      time: null
      gpus: null
      cpus: null
      memory: null
      setup: []
      flags: []
    data:
      partition: null
      account: null
      qos: null
      time: null
      gpus: 0
      cpus: null
      memory: null
      setup: []
      flags: []
    train:
      partition: null
      account: null
      qos: null
      time: null
      gpus: null
      cpus: null
      memory: null
      setup: []
      flags: []
    spectra:
      partition: null
      account: null
      qos: null
      time: null
      gpus: 0
      cpus: null
      memory: null
      setup: []
      flags: []
    evaluate:
      partition: null
      account: null
      qos: null
      time: null
      gpus: null
      cpus: null
      memory: null
      setup: []
      flags: []
    report:
      partition: null
      account: null
      qos: null
      time: null
      gpus: 0
      cpus: null
      memory: null
      setup: []
      flags: []
    warning_seconds: 300
    array_tasks: 0
    offline: false
conditions:
  aligned:
    label: Aligned
    data:
    - op: align
      benchmark: facts
      share: 0.1
    window:
    - 0.0
    - 1.0
    compare_to: coverage
  coverage:
    label: Coverage (A)
    data:
    - op: dedup
      method: exact
    - op: balance
    window:
    - 0.0
    - 1.0
    compare_to: null
  frequency:
    label: Frequency (D)
    data:
    - op: replace_rare_words
      keep: 0.8
    window:
    - 0.0
    - 0.5
    compare_to: coverage
  lr_control:
    label: Learning-rate control
    training:
      learning_rate: 0.006
      schedule: constant
  repetition:
    label: Repetition (C)
    data:
    - op: repeat
      times: 10
    window:
    - 0.0
    - 0.5
    compare_to: coverage
follow_ups:
  deduplicated:
    label: De-duplicated
    data:
    - op: remove_repeated_prompts
      fraction: 0.75
    compare_to: duplicated
  duplicated:
    label: Duplicated
    compare_to: null
  random_removal:
    label: Random removal
    data:
    - op: remove_at_random
      fraction: 0.75
    compare_to: duplicated
preset: laptop
