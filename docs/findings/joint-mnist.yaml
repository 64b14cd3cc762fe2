# The study `joint` on MNIST and nn2, cut to five optimizers, and to eight trials and one seed a search.
# The ranges are narrower to suit so few trials, and each still covers the paper's grid.
datasets: [mnist]
models: [nn2]
epochs: 100
seeds: 5
select_on: validation
search: {sampler: tpe, trials: 8, repeats: 5}
shared:
  lr: {low: 0.002, high: 0.2, log: true}
  lr_schedule: sigmoid
  noise: {low: 0, high: 15%}
  trim: {low: 0, high: 40%}
  trim_schedule: [constant, linear]
optimizers:
  trim-sgd:
    rule: sgd
  trim-adam:
    rule: adam
    lr: {low: 5e-5, high: 5e-3, log: true}
  plain-sgd:
    rule: sgd
    noise: 0
    trim: 0
    trim_schedule: linear
  noise-only:
    rule: sgd
    trim: 0
    trim_schedule: linear
  trim-only:
    rule: sgd
    noise: 0
