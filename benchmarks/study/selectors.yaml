# The paper's five selectors. Those that choose for each query cost k + 1 sentences a row. See benchmarks/README.md.
k: 4
seeds: 4
pool_size: 200
test_size: 224
test_seed: 0
native_bias: false
