# One row of the study `paper`, cut to fit two CPU cores: docs/reproduction.md has its results.
# It races 5 seeds instead of 10, and each optimizer has three of the six values of P.
# As in the paper, the test set picks each winner, which flatters every optimizer.
datasets: [mnist]
models: [nn2]
epochs: 100
seeds: 5
select_on: test
precision: float32
search: {race: true}
shared:
  noise: [0, 2.5%, 5%]
optimizers:
  sgd:
    lr: [0.005, 0.01, 0.05, 0.1]
  rmsprop:
    lr: [0.0001, 0.0005, 0.001, 0.005]
  adam:
    lr: [0.0001, 0.0005, 0.001, 0.005]
  entropy-sgd:
    lr: [0.01, 0.05, 0.1, 0.5]
  acc-sgd:
    lr: [0.001, 0.005, 0.01, 0.05]
  trim-sgd:
    rule: sgd
    lr: [0.005, 0.01, 0.05, 0.1]
    noise: [5%, 10%, 15%]
    trim: 20%
    trim_schedule: linear
