# For `rebe tune`: the paper's loss on random contexts. See docs/study.md.
selectors: [random]
k: 4
seeds: 3
test_size: 480
native_bias: false
train: {steps: 32, batch_size: 16}
search: {alpha: [0.25, 0.5, 0.75], tau: 0.5, halvings: 1, validation_size: 120}
