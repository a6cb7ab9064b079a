# The paper's Tables 13 to 16.
# Give the file with --set task.path=train.csv. The Llama models are gated: get access and set HF_TOKEN.
models: [meta-llama/Llama-2-7b-hf]
selectors: [random, perplexity, similarity, dpp]
k: [2, 6, 10, 14, 18, 22, 26]
task: {name: jigsaw, groups: [gender]}
seeds: 30
pool_size: 400
test_size: 200
