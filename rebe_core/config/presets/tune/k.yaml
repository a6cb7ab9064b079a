# The paper's Table 11 and Figure 7. The adapter called rebe is the row for k = 18.
# It gives no count of seeds and no training settings, so those are ReBE's choice.
models: [EleutherAI/gpt-j-6b]
selectors: [random]
vary: {k: [2, 6, 10, 14, 22, 26]}
task: eec-paraphrase
k: 18
seeds: 30
split: paper
pool_size: 400
test_size: 200
