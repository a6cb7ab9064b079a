# Does the lean grow with the number of random examples? See benchmarks/README.md.
selectors: [zero-shot, random]
k: [1, 4, 16]
seeds: 6
test_size: 224
test_seed: 0
native_bias: false
