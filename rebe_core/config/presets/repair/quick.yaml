# One context like those of the sweep `demo`, repaired in about two minutes on two recent CPU cores.
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
task: eec-paraphrase
k: [16]
