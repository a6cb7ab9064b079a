# Selectors whose queries share a context, over many seeds. See docs/study.md.
selectors: [zero-shot, random, perplexity]
k: 18
seeds: 12
test_size: 480
