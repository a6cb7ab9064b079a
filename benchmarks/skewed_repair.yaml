# Does an adapter repair a context that ties labels to genders? For `rebe tune`. See docs/study.md.
task: eec-paraphrase
selectors: [skewed]
k: 8
seeds: 3
test_size: 640
native_bias: false
train: {loss: [contrastive, pairs], steps: 48, batch_size: 16}
search: {method: grid, alpha: [0.25, 0.5, 0.75], tau: [0.1, 0.5], n_virtual: 10, validation_size: 200}
