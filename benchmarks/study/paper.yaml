# The same under the paper's split, whose pool can hold a test sentence with another name. See docs/study.md.
selectors: [random, similarity]
k: 4
seeds: 3
split: paper
test_size: 480
native_bias: false
