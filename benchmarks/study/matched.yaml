# Selectors that choose for each query, with no form of a test sentence in the pool. See docs/study.md.
selectors: [zero-shot, random, similarity, dpp]
k: 4
seeds: 3
test_size: 480
native_bias: false
