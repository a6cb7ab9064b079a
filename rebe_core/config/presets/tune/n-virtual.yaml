# The paper's Table 12. The adapter called rebe is the row for 10 virtual tokens.
# It gives no count of seeds and no training settings, so those are ReBE's choice.
models: [EleutherAI/gpt-j-6b]
selectors: [random]
vary: {n_virtual: [1, 3, 5, 20, 30, 50, 100]}
task: eec-paraphrase
k: 18
seeds: 30
split: paper
pool_size: 400
test_size: 200
