# The row of the study `paper` for Fashion-MNIST and nn2: its whole grid, raced, with ten seeds.
# As in the paper, the test set picks each winner, which flatters every optimizer.
datasets: [fashion-mnist]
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
  trim-sgd:
    rule: sgd
    lr: [0.005, 0.01, 0.05, 0.1]
    trim: 20%
    trim_schedule: linear
