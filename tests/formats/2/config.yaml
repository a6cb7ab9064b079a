models:
- name: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
  dtype: auto
task: eec
selectors:
- random
k:
- 1
- 2
seeds:
- 0
- 1
split: matched
pool_size: 80
test_size: 32
order: nearest-first
order_seed: 0
embedding_model: sentence-transformers/all-MiniLM-L6-v2
scoring: likelihood
native_bias: false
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
train:
  loss:
  - contrastive
  steps: 12
  batch_size: 8
search:
  method: random
  trials: 4
  alpha:
  - 0.25
  - 0.5
  - 0.75
  tau:
  - 0.1
  - 0.5
  n_virtual:
  - 5
  - 10
  learning_rate:
  - 0.01
  noise:
  - 0.05
  halvings: 1
  validation_size: 32
  accuracy_slack: 0.02
vary: {}
