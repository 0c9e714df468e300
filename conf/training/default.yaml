# Every key, at the value that the other files here start from. A preset chooses among them:
# a new study has laptop.yaml, whose values win over these.
steps: 360
batch_size: 8 # sequences a step, over all processes
sequence_length: 128
shuffle_rows: false # true: a batch takes its rows from many documents, not from two or three
optimizer: adamw # or muon: Muon for the hidden matrices, AdamW for the rest, at one learning rate
learning_rate: 0.002 # the peak
schedule: cosine # cosine, constant, linear, wsd (warmup-stable-decay) or wsd_sqrt; all warm up first
warmup_fraction: 0.1 # of the steps
decay_fraction: 0.2 # of the steps; wsd and wsd_sqrt only
final_rate_fraction: 0.1 # of the peak, where the schedule decays
weight_decay: 0.1 # decoupled; not on norms and biases
beta1: 0.9
beta2: 0.95
epsilon: 1.0e-08
muon_momentum: 0.95
max_grad_norm: 1.0 # null: no clipping
precision: float32 # float32, tf32 or bf16; weights and optimiser stay in float32
freeze: [] # patterns of parameter names that are not trained, such as "*embed_tokens*"
checkpoints: [0.027777778, 0.277777778, 0.555555556, 0.833333333] # 2, 20, 40 and 60 of 72; also 0 and 1
save_every: 100 # steps between resume checkpoints; changing it retrains nothing
