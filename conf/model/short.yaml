# For labelled sequences of tens to hundreds of bases.
defaults:
  - small
  - _self_

window: null
bin_size: 2
crop: 0
tower_layers: 4
attention_layers: 0
features: 128
dropout: 0.1
recipe: null
