# Enformer's shape: 196,608 bp to 896 bins of 128 bp.
defaults:
  - small
  - _self_

window: 196608
bin_size: 128
crop: 320
widths: [256]
stem_norm: false
attention_layers: 11
attention_width: 1536
attention_heads: 8
head_width: 128
features: 3072
recipe: null
