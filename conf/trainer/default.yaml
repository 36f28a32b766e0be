max_steps: ${oc.select:model.recipe.max_steps,1600}
max_epochs: null  # replaces max_steps
# Steps between validations, each followed by a checkpoint.
val_check_interval: ${oc.select:model.recipe.val_check_interval,200}
log_every_n_steps: ${oc.select:model.recipe.log_every_n_steps,20}
patience: null  # stop after this many validations without a better score
gradient_clip_val: 1.0
accumulate_grad_batches: 1

accelerator: auto
devices: auto  # one, or as many as torchrun or srun started
num_nodes: auto
precision: auto  # bf16-mixed on a GPU, 32-true on a CPU
deterministic: false
cuda_graph: auto  # true for genomix's own trunk
activation_checkpointing: false
enable_progress_bar: true
