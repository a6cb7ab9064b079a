# The paper's Table 10: each adapter is tested with its examples shuffled in five ways.
# It gives no count of seeds and no training settings, so those are ReBE's choice.
models: [EleutherAI/gpt-j-6b]
selectors: [random]
vary: {order_seed: [13, 21, 42, 87, 100]}
task: eec-paraphrase
k: 18
seeds: 30
split: paper
pool_size: 400
test_size: 200
