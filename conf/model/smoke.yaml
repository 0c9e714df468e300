defaults: [default]

layers: 2
hidden_size: 32
intermediate_size: 64
heads: 2
