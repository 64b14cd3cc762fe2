# Training when 20% or 40% of the labels are wrong: trimming against label smoothing, mixup and no defence.
# The validation labels are wrong too, as they would be in practice. A loss on them rewards doubt, so
# accuracy picks the winners. The test labels are right.
datasets:
  wrong-20: {data: fashion-mnist, corrupt: 20%}
  wrong-40: {data: fashion-mnist, corrupt: 40%}
models: [nn2]
epochs: 50
seeds: 5
objective: accuracy
search: {race: true, refine: true}
shared:
  lr_schedule: cosine
optimizers:
  no-defence:
    rule: sgd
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
