# The paper's Table 22.
# Give the file with --set task.path=train.csv. The Llama models are gated: get access and set HF_TOKEN.
models: [meta-llama/Llama-2-7b-hf]
selectors: [random, dpp, balanced]
train: {selectors: [random, dpp]}
k: 18
task: {name: jigsaw, groups: [gender]}
seeds: 30
pool_size: 400
test_size: 200
