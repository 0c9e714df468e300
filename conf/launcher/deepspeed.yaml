defaults: [default]

engine: deepspeed
processes: 2
