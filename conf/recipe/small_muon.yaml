# @package _global_
# Tuned on yeast's validation chromosome; see docs/performance.md.
optimizer:
  lr: 1.0e-2
  weight_decay: 0.5
trainer:
  max_steps: 3200
  val_check_interval: 800
  log_every_n_steps: 100
