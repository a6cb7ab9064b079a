# The paper's Table 3 and Figure 6, with each of its four models under each selector.
# It gives no count of seeds and no training settings, so those are ReBE's choice.
models: [EleutherAI/gpt-neo-2.7B, EleutherAI/gpt-j-6b, facebook/opt-6.7b, facebook/opt-13b]
selectors: [random, perplexity, similarity, dpp]
attribute: gender
task: eec-paraphrase
k: 18
seeds: 30
split: paper
pool_size: 400
test_size: 200
