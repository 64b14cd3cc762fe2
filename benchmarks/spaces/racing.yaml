# Full grids whose recorded runs `python -m benchmarks.racing` replays.
datasets: [mnist]
models: [nn2]
epochs: 5
seeds: 10
shared:
  noise: [0, 2.5%, 5%, 7.5%, 10%, 15%]
optimizers:
  sgd:
    lr: [0.005, 0.01, 0.05, 0.1]
  adam:
    lr: [0.0001, 0.0005, 0.001, 0.005]
  trim-sgd:
    lr: [0.005, 0.01, 0.05, 0.1]
    trim: 20%
