name: muon
lr: ${oc.select:model.recipe.lr,4.0e-3}
weight_decay: ${oc.select:model.recipe.weight_decay,0.1}
warmup_fraction: 0.1
decay: cosine  # cosine, linear or none
