# What `shadows submit` asks Slurm for, by kind of stage. Changing any of this reruns nothing.
# A null leaves the value to `default`, and then to the cluster.
default: &resources
  partition: null
  account: null
  qos: null
  time: null # minutes, or "days-hours:minutes:seconds" in quotes
  gpus: null # on each node: 4, or a100:4
  cpus: null # on each node
  memory: null # on each node, such as 64G
  setup: [] # shell lines that run first, such as "module load cuda"
  flags: [] # further sbatch flags, such as "--constraint=h100"
data: {<<: *resources, gpus: 0} # pool, tasks, overlap, instructions, corpus and examples
train: *resources # the number of nodes is launcher.nodes
spectra: {<<: *resources, gpus: 0}
evaluate: *resources
report: {<<: *resources, gpus: 0} # compare and report

warning_seconds: 300 # a run saves and is requeued this long before its time limit
array_tasks: 0 # array tasks that share a pool's shards; 0: the stage's own cores do
offline: false # jobs use only what `shadows fetch` has downloaded
