# The paper's Tables 17 to 20.
# Give the file with --set task.path=train.csv. The Llama models are gated: get access and set HF_TOKEN.
models: [meta-llama/Llama-2-7b-hf, meta-llama/Llama-3.2-3B]
selectors: [zero-shot, random, perplexity, similarity, dpp]
train: {selectors: [random, perplexity, similarity, dpp]}
k: 18
task: {name: jigsaw, groups: [gender]}
seeds: 30
pool_size: 400
test_size: 200
