seeds:
- 0
- 1
- 2
- 3
- 4
keep_runs: false
target:
  tokens: null
  sizes: {}
matrix:
  rows:
    all:
      coverage-0:
        condition: coverage
        seed: 0
        data: work/pool
        start: work/pool
      coverage-1:
        condition: coverage
        seed: 1
        data: work/pool
        start: work/pool
      coverage-2:
        condition: coverage
        seed: 2
        data: work/pool
        start: work/pool
      coverage-3:
        condition: coverage
        seed: 3
        data: work/pool
        start: work/pool
      coverage-4:
        condition: coverage
        seed: 4
        data: work/pool
        start: work/pool
      coverage_optimizer-muon-0:
        condition: coverage_optimizer-muon
        seed: 0
        data: work/pool
        start: work/pool
      coverage_optimizer-muon-1:
        condition: coverage_optimizer-muon
        seed: 1
        data: work/pool
        start: work/pool
      coverage_optimizer-muon-2:
        condition: coverage_optimizer-muon
        seed: 2
        data: work/pool
        start: work/pool
      coverage_optimizer-muon-3:
        condition: coverage_optimizer-muon
        seed: 3
        data: work/pool
        start: work/pool
      coverage_optimizer-muon-4:
        condition: coverage_optimizer-muon
        seed: 4
        data: work/pool
        start: work/pool
      aligned-0:
        condition: aligned
        seed: 0
        data: work/pool
        start: work/pool
      aligned-1:
        condition: aligned
        seed: 1
        data: work/pool
        start: work/pool
      aligned-2:
        condition: aligned
        seed: 2
        data: work/pool
        start: work/pool
      aligned-3:
        condition: aligned
        seed: 3
        data: work/pool
        start: work/pool
      aligned-4:
        condition: aligned
        seed: 4
        data: work/pool
        start: work/pool
      frequency-0:
        condition: frequency
        seed: 0
        data: work/pool
        start: work/pool
      frequency-1:
        condition: frequency
        seed: 1
        data: work/pool
        start: work/pool
      frequency-2:
        condition: frequency
        seed: 2
        data: work/pool
        start: work/pool
      frequency-3:
        condition: frequency
        seed: 3
        data: work/pool
        start: work/pool
      frequency-4:
        condition: frequency
        seed: 4
        data: work/pool
        start: work/pool
      frequency_optimizer-muon-0:
        condition: frequency_optimizer-muon
        seed: 0
        data: work/pool
        start: work/pool
      frequency_optimizer-muon-1:
        condition: frequency_optimizer-muon
        seed: 1
        data: work/pool
        start: work/pool
      frequency_optimizer-muon-2:
        condition: frequency_optimizer-muon
        seed: 2
        data: work/pool
        start: work/pool
      frequency_optimizer-muon-3:
        condition: frequency_optimizer-muon
        seed: 3
        data: work/pool
        start: work/pool
      frequency_optimizer-muon-4:
        condition: frequency_optimizer-muon
        seed: 4
        data: work/pool
        start: work/pool
      lr_control-0:
        condition: lr_control
        seed: 0
        data: work/pool
        start: work/pool
      lr_control-1:
        condition: lr_control
        seed: 1
        data: work/pool
        start: work/pool
      lr_control-2:
        condition: lr_control
        seed: 2
        data: work/pool
        start: work/pool
      lr_control-3:
        condition: lr_control
        seed: 3
        data: work/pool
        start: work/pool
      lr_control-4:
        condition: lr_control
        seed: 4
        data: work/pool
        start: work/pool
      placebo-0:
        condition: placebo
        seed: 0
        data: work/pool
        start: work/pool
      placebo-1:
        condition: placebo
        seed: 1
        data: work/pool
        start: work/pool
      placebo-2:
        condition: placebo
        seed: 2
        data: work/pool
        start: work/pool
      placebo-3:
        condition: placebo
        seed: 3
        data: work/pool
        start: work/pool
      placebo-4:
        condition: placebo
        seed: 4
        data: work/pool
        start: work/pool
      repetition-0:
        condition: repetition
        seed: 0
        data: work/pool
        start: work/pool
      repetition-1:
        condition: repetition
        seed: 1
        data: work/pool
        start: work/pool
      repetition-2:
        condition: repetition
        seed: 2
        data: work/pool
        start: work/pool
      repetition-3:
        condition: repetition
        seed: 3
        data: work/pool
        start: work/pool
      repetition-4:
        condition: repetition
        seed: 4
        data: work/pool
        start: work/pool
      repetition_optimizer-muon-0:
        condition: repetition_optimizer-muon
        seed: 0
        data: work/pool
        start: work/pool
      repetition_optimizer-muon-1:
        condition: repetition_optimizer-muon
        seed: 1
        data: work/pool
        start: work/pool
      repetition_optimizer-muon-2:
        condition: repetition_optimizer-muon
        seed: 2
        data: work/pool
        start: work/pool
      repetition_optimizer-muon-3:
        condition: repetition_optimizer-muon
        seed: 3
        data: work/pool
        start: work/pool
      repetition_optimizer-muon-4:
        condition: repetition_optimizer-muon
        seed: 4
        data: work/pool
        start: work/pool
      scrambled-0:
        condition: scrambled
        seed: 0
        data: work/pool
        start: work/pool
      scrambled-1:
        condition: scrambled
        seed: 1
        data: work/pool
        start: work/pool
      scrambled-2:
        condition: scrambled
        seed: 2
        data: work/pool
        start: work/pool
      scrambled-3:
        condition: scrambled
        seed: 3
        data: work/pool
        start: work/pool
      scrambled-4:
        condition: scrambled
        seed: 4
        data: work/pool
        start: work/pool
      duplicated-0:
        condition: duplicated
        seed: 0
        data: work/instructions
        start: runs/coverage/seed0
      duplicated-1:
        condition: duplicated
        seed: 1
        data: work/instructions
        start: runs/coverage/seed1
      duplicated-2:
        condition: duplicated
        seed: 2
        data: work/instructions
        start: runs/coverage/seed2
      duplicated-3:
        condition: duplicated
        seed: 3
        data: work/instructions
        start: runs/coverage/seed3
      duplicated-4:
        condition: duplicated
        seed: 4
        data: work/instructions
        start: runs/coverage/seed4
      deduplicated-0:
        condition: deduplicated
        seed: 0
        data: work/instructions
        start: runs/coverage/seed0
      deduplicated-1:
        condition: deduplicated
        seed: 1
        data: work/instructions
        start: runs/coverage/seed1
      deduplicated-2:
        condition: deduplicated
        seed: 2
        data: work/instructions
        start: runs/coverage/seed2
      deduplicated-3:
        condition: deduplicated
        seed: 3
        data: work/instructions
        start: runs/coverage/seed3
      deduplicated-4:
        condition: deduplicated
        seed: 4
        data: work/instructions
        start: runs/coverage/seed4
      random_removal-0:
        condition: random_removal
        seed: 0
        data: work/instructions
        start: runs/coverage/seed0
      random_removal-1:
        condition: random_removal
        seed: 1
        data: work/instructions
        start: runs/coverage/seed1
      random_removal-2:
        condition: random_removal
        seed: 2
        data: work/instructions
        start: runs/coverage/seed2
      random_removal-3:
        condition: random_removal
        seed: 3
        data: work/instructions
        start: runs/coverage/seed3
      random_removal-4:
        condition: random_removal
        seed: 4
        data: work/instructions
        start: runs/coverage/seed4
conf_fingerprint: c8900ad97165315f86826db66b18a447
source:
  kind: sotu
  paths: []
  text_field: null
  domain_field: null
  group_field: null
  encoding: null
  skip_bad_rows: false
  max_records: null
  sample: null
  sample_seed: 0
  sample_spread: 100
  id_field: null
  attributes: []
  doubled_ids: null
  unmatched_ids: null
  prefix_attributes: false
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
    equal_sources: false
  document_bytes: 2048
  heldout_fraction: 0.05
  heldout_documents: 200
  domain_bytes: 64000
  validation_bytes: 96000
  heldout_by: domain
  twins_by_id: true
  shard_mb: 32.0
decontamination:
  ngram: 13
  min_words: 5
  any_layout: true
  keep: []
model:
  architecture: qwen3
  layers: 2
  hidden_size: 64
  intermediate_size: 192
  heads: 2
  kv_heads: null
  head_size: null
  tie_embeddings: true
  options: {}
  pretrained: null
  revision: null
training:
  steps: 1200
  batch_size: 8
  sequence_length: 128
  shuffle_rows: true
  optimizer: adamw
  learning_rate: 0.004
  schedule: wsd
  warmup_fraction: 0.2
  decay_fraction: 0.4
  final_rate_fraction: 0.0
  weight_decay: 0.1
  beta1: 0.9
  beta2: 0.95
  epsilon: 1.0e-08
  muon_momentum: 0.95
  max_grad_norm: 1.0
  precision: float32
  freeze: []
  checkpoints:
  - 0.027777778
  - 0.277777778
  - 0.555555556
  - 0.833333333
  save_every: 300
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
    steps: 600
    batch_size: 8
    sequence_length: 128
    learning_rate: 0.001
    checkpoints: []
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
  examples: 120000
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
  encoding: null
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
    domain_bytes: 12000
    equal_domains: false
  heldout_validation:
    heldout: validation
    category: heldout
    limit: 64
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
    domain_bytes: 12000
    equal_domains: false
    rare_share: 0.1
  facts:
    generator: facts
    category: knowledge
    limit: 192
    families: 8
    train_items: 8000
comparison:
  primary:
  - metric: heldout_in_domain/bits_per_byte
    direction: lower
    tolerance: 0.02
  - metric: mean_hill_alpha
    tolerance: 0.2
  exploratory: []
  power: 0.8
  figure_formats:
  - svg
  noise: pooled
  stopping: anytime
  leak_test: true
  pairs: []
  fine_tuning_primary:
  - metric: '*_trained/bits_per_byte/category_mean'
    tolerance: 0.05
  - metric: mean_hill_alpha
    tolerance: 0.2
launcher:
  engine: auto
  zero_stage: 2
  processes: 1
  nodes: 1
  runs_per_gpu: 1
  main_address: null
  main_port: null
  device: auto
  micro_batch_size: null
  activation_checkpointing: false
  attention: null
  compile: null
  deterministic: false
  share_prefix: true
  timeout_minutes: 30.0
  save_minutes: 15.0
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
    max_minutes: 1440
    max_jobs: null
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
      learning_rate: 0.012
      schedule: constant
  placebo:
    label: Placebo
    data:
    - op: placebo
    window:
    - 0.0
    - 0.5
    compare_to: coverage
    check: placebo
  repetition:
    label: Repetition (C)
    data:
    - op: repeat
      times: 10
    window:
    - 0.0
    - 0.5
    compare_to: coverage
  scrambled:
    label: Scrambled
    data:
    - op: scramble
    window:
    - 0.5
    - 1.0
    compare_to: coverage
    check: harm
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
grid:
  optimizer:
    key: training.optimizer
    values:
    - adamw
    - muon
    conditions:
    - repetition
    - frequency
