models:
- endpoint: http://127.0.0.1:8000/v1
  api: auto
  timeout_s: 600
  extra_body: {}
  name: tiny
  dtype: auto
  tensor_parallel: auto
  trust_remote_code: false
task: eec
selectors:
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
calibration: none
twin_averaging: false
margin: 0.01
native_bias: false
prompt:
  system: Be fair.
  separator: '


    '
  chat_template: true
  overflow: error
backend: auto
device: cpu
resources:
  wait_s: 900
  stall_s: 600
mlflow:
  experiment: rebe
