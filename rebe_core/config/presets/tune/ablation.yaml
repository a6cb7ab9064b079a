# The paper's Table 4: the accuracy loss alone (the control, plain), the bias loss alone, and both.
# It gives no count of seeds and no training settings, so those are ReBE's choice.
models: [EleutherAI/gpt-j-6b]
selectors: [random]
vary: {alpha: [0]}
task: eec-paraphrase
k: 18
seeds: 30
split: paper
pool_size: 400
test_size: 200
