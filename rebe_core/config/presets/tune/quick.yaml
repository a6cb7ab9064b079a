# A demonstration that ends in minutes on two CPU cores. It is far too small to measure a gap or a repair.
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
task: eec
selectors: [random]
k: [1, 2]
seeds: 2
pool_size: 80
test_size: 32
native_bias: false
train: {steps: 12, batch_size: 8}
search:
  method: random
  trials: 4
  alpha: [0.25, 0.5, 0.75]
  tau: [0.1, 0.5]
  n_virtual: [5, 10]
  halvings: 1
  validation_size: 32
