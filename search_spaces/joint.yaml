# Does the method help every update rule? Each is searched over noise, trim, trim schedule and learning
# rate, with the same number of trials as three controls, and validation data picks the winners.
datasets: [mnist, fashion-mnist, emnist-letters]
models: [nn2, nn3, lenet]
epochs: 100
seeds: 10
select_on: validation
search:
  sampler: tpe
  trials: 40
  race: true
shared:
  noise: {low: 0, high: 20%}
  trim: {low: 0, high: 50%}
  trim_schedule: [constant, linear]
  lr_schedule: sigmoid
optimizers:
  # Each range of rates is the paper's grid, widened by a factor of five at both ends.
  trim-sgd:
    rule: sgd
    lr: &sgd-rates {low: 0.001, high: 0.5, log: true}
  trim-rmsprop:
    rule: rmsprop
    lr: {low: 2e-5, high: 0.025, log: true}
  trim-adam:
    rule: adam
    lr: {low: 2e-5, high: 0.025, log: true}
  trim-entropy-sgd:
    rule: entropy-sgd
    lr: {low: 0.002, high: 2.5, log: true}
  trim-acc-sgd:
    rule: acc-sgd
    lr: {low: 2e-4, high: 0.25, log: true}
  # The controls.
  plain-sgd:
    rule: sgd
    lr: *sgd-rates
    noise: 0
    trim: 0
    trim_schedule: linear
  noise-only:
    rule: sgd
    lr: *sgd-rates
    trim: 0
    trim_schedule: linear
  trim-only:
    rule: sgd
    lr: *sgd-rates
    noise: 0
