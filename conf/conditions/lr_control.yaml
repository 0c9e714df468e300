# The control's data at a large rate without decay: tells optimisation effects from data effects.
label: Learning-rate control
training:
  learning_rate: ${times:${training.learning_rate},3}
  schedule: constant
