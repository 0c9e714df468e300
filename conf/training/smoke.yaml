defaults: [default]

steps: 36
batch_size: 8
sequence_length: 64
learning_rate: 0.003
