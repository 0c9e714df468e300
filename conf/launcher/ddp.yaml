defaults: [default]

engine: ddp
processes: 2
