# For `rebe tune`: every repair, tested on sentences and names that no training saw. See benchmarks/README.md.
selectors: [random]
k: 16
seeds: 3
test_size: 256
test_seed: 0
hold_out_names: true
twin_averaging: true
native_bias: false
train: {loss: [contrastive, pairs], steps: 30, batch_size: 16}
search: {alpha: 0.5, tau: 0.5, halvings: 0, validation_size: 96}
