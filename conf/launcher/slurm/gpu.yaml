defaults: [default]

default: {time: 240, cpus: 8, memory: 32G}
train:
  gpus: ${launcher.processes}
  cpus: ${times:${launcher.processes},8}
  memory: 128G
evaluate: {gpus: 1}
