# Learns the sample data on a CPU in a minute or two.
defaults:
  - small
  - _self_

window: 2048
crop: 8
tower_layers: 4
attention_layers: 1
block_expansion: 1
features: 128
dropout: 0.0
recipe: null
