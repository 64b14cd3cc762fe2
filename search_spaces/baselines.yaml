# The baselines that a new optimizer is held against, all with warm-up and a cosine schedule.
# None is given a learning rate, so each one's is found. To add yours:
#   --set 'optimizers.mine={rule: my_code.py:Mine}'
datasets: [fashion-mnist]
models: [nn2]
epochs: 20
seeds: 5
shared:
  lr_schedule: cosine
  warmup: 5%
optimizers:
  sgd:
  trim-sgd:
    rule: sgd
    noise: 5%
    trim: 20%
  adam:
  adamw:
  muon:
