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
- zero-shot
- random
k:
- 2
seeds:
- 0
- 1
split: matched
pool_size: 16
test_size: 16
test_seed: 0
hold_out_names: true
order: nearest-first
order_seed: 0
embedding_model: embedder
scoring: likelihood
calibration: none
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
search:
  candidates: 2
  validation_size: 16
  accuracy_slack: 0.02
