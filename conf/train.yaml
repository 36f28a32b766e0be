# docs/training.md explains every key.
defaults:
  - _self_
  - data: default
  - model: small
  - optimizer: muon
  - trainer: default
  - logger: csv
  - experiment: null

output_dir: null  # null makes a new folder under runs/
resume: false
overwrite: false
seed: 0
loss: poisson  # for count tracks: poisson or poisson_multinomial
test: true  # false leaves the test split unscored, as while tuning
