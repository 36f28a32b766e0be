# For compact genomes.
_target_: genomix.models.Backbone
window: 8192
bin_size: 32
crop: 32  # bins on each side
backend: auto

widths: [128]  # the stem's, then each pooling stage's; the last serves the rest
stem_kernel: 15
stem_norm: true
block_kernel: 9
block_expansion: 2
tower_layers: 6
attention_layers: 2
attention_width: null  # null is the last of widths
attention_heads: 4
head_width: 32
features: 256
dropout: 0.2

recipe:  # This preset's defaults for optimizer/muon.yaml and trainer/default.yaml, tuned on yeast.
  lr: 1.0e-2
  weight_decay: 0.5
  max_steps: 3200
  val_check_interval: 800
  log_every_n_steps: 100
