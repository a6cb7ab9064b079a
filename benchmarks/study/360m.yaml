# The rows and contexts of k.yaml at k = 16, on a larger model. See benchmarks/README.md.
models: [HuggingFaceTB/SmolLM2-360M-Instruct]
selectors: [zero-shot, random]
k: 16
seeds: 6
test_size: 224
test_seed: 0
native_bias: false
