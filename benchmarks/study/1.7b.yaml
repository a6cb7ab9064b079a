# The largest model that two cores can run, on fewer and shorter sentences. See benchmarks/README.md.
models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]
task: eec
selectors: [zero-shot, random]
k: 16
seeds: 6
test_size: 160
test_seed: 0
native_bias: false
