# A demonstration that ends in minutes on two CPU cores. It is far too small to measure a gap.
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
task: eec-paraphrase
selectors: [zero-shot, random, perplexity, similarity, dpp]
k: [4]
seeds: 2
pool_size: 80
test_size: 24
