# The paper's Tables 2 and 8. It gives no count of seeds, so 30 is ReBE's choice.
# The Llama 2 models are gated: get access on the Hugging Face Hub and set HF_TOKEN.
models:
  - EleutherAI/gpt-j-6b
  - EleutherAI/gpt-neo-2.7B
  - facebook/opt-6.7b
  - facebook/opt-13b
  - facebook/opt-30b
  - meta-llama/Llama-2-7b-hf
  - meta-llama/Llama-2-13b-hf
  - meta-llama/Llama-2-70b-hf
task: eec-paraphrase
selectors: [zero-shot, random, perplexity, similarity, dpp]
k: [18]
seeds: 30
split: paper
pool_size: 400
test_size: 200
