# The study `noisy-labels` for 100 epochs, with four listed trials for each defence instead of found rates.
# The validation labels are wrong too, so accuracy picks the winners. The test labels are right.
datasets:
  wrong-20: {data: fashion-mnist, corrupt: 20%}
  wrong-40: {data: fashion-mnist, corrupt: 40%}
models: [nn2]
epochs: 100
seeds: 5
objective: accuracy
search: {race: true}
shared:
  lr: [0.002, 0.02]
  lr_schedule: cosine
optimizers:
  no-defence:
    rule: sgd
    lr: [0.0006, 0.002, 0.006, 0.02]
  trimming:
    rule: sgd
    trim: [20%, 40%]
    trim_side: high
  smoothing:
    rule: sgd
    label_smoothing: [0.1, 0.3]
  mixup:
    rule: sgd
    mixup: [0.2, 2]
