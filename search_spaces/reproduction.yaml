# One row of the study `paper`, with racing: the figures in docs/reproduction.md.
# As in the paper, the test set picks each winner, which flatters every optimizer.
datasets: [mnist]
models: [nn2]
epochs: 100
seeds: 10
select_on: test
search: {race: true}
shared:
  noise: [0, 2.5%, 5%, 7.5%, 10%, 15%]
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
    trim: 20%
    trim_schedule: linear
