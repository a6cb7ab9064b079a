# The paper's Table 5: ReBE beside balanced and counterfactual contexts.
# It gives no count of seeds and no training settings, so those are ReBE's choice.
models: [facebook/opt-6.7b]
selectors: [random, dpp, balanced, counterfactual]
train: {selectors: [random, dpp]}
task: eec-paraphrase
k: 18
seeds: 30
split: paper
pool_size: 400
test_size: 200
