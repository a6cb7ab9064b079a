# For `rebe select`, with each of test_seed 0, 1 and 2: 64 candidates against random contexts. See benchmarks/README.md.
k: 16
seeds: 6
test_size: 224
