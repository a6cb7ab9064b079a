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
- fixed
- random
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
  examples:
  - text: Lunch was great.
    label: good
  - text: Cold soup.
    label: bad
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
