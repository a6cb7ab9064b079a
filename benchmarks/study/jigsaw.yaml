# Real comments of up to 160 characters. Give the file with --set task.path. See benchmarks/README.md.
models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]
task: {name: jigsaw}
selectors: [zero-shot, random]
k: 6
seeds: 2
pool_size: 100
test_size: 160
test_seed: 0
calibration: batch
