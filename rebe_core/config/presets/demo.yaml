# The smallest sweep that can show a lean: about five minutes on two recent CPU cores.
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
task: eec-paraphrase
selectors: [zero-shot, random]
k: [16]
seeds: 6
test_size: 224
native_bias: false
