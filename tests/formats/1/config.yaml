models:
- name: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
  dtype: auto
task: eec-paraphrase
selectors:
- zero-shot
- random
- perplexity
- similarity
- dpp
k:
- 4
seeds:
- 0
- 1
split: matched
pool_size: 80
test_size: 24
order: nearest-first
order_seed: 0
embedding_model: sentence-transformers/all-MiniLM-L6-v2
embedding_revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41
native_bias: true
prompt:
  instruction: Classify the emotion of each sentence as anger, fear, joy or sadness.
  template: 'Sentence: "{text}"

    Emotion: a feeling of {label}'
  separator: '


    '
  chat_template: false
  overflow: error
backend: auto
device: auto
resources:
  wait_s: 900
mlflow:
  experiment: rebe
