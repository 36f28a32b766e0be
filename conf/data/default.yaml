fasta: null
batch_size: 32  # on each device
reverse_complement: null  # null is true for targets and false for labels
num_workers: null  # null is 4 with a GPU and 0 without

# Tracks along a genome
targets: null  # a table, or a list of bigWig, bedGraph and peak BED files
regions: null
blacklist: null
train: null  # chromosomes or folds; null is all that are left
valid: null
test: null
max_shift: null  # null allows any offset
per_base_gb: 8

# Labels for short sequences
labels: null
columns: null
task: null  # regression, binary or classes; null decides from the values
valid_fraction: 0.1
test_fraction: 0.1
