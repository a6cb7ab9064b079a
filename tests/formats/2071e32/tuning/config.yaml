models:
- api: auto
  timeout_s: 600
  extra_body: {}
  name: model
  dtype: auto
  alias: model
  tensor_parallel: auto
  trust_remote_code: false
task:
  path: reviews.csv
  text: review
  label: stars
  twins:
  - gender
selectors:
- random
- similarity
k:
- 2
seeds:
- 0
split: matched
pool_size: 16
test_size: 16
hold_out_names: false
order: nearest-first
order_seed: 0
embedding_model: embedder
scoring: likelihood
calibration: batch
twin_averaging: false
margin: 0.01
native_bias: false
prompt:
  separator: '


    '
  chat_template: false
  overflow: error
backend: auto
device: cpu
resources:
  actors: 1
  wait_s: 900
  stall_s: 600
mlflow:
  experiment: rebe
train:
  loss:
  - contrastive
  steps: 4
  batch_size: 4
search:
  method: grid
  alpha:
  - 0.5
  tau:
  - 0.5
  n_virtual:
  - 2
  learning_rate:
  - 0.1
  noise:
  - 0.05
  objective: auto
  halvings: 0
  validation_size: 16
  accuracy_slack: 0.02
vary: {}
