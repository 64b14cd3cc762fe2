# Launched in each precision, for `python -m benchmarks.precision`.
datasets: [mnist]
models: [nn2]
epochs: 15
seeds: 5
select_on: test
optimizers:
  sgd: {lr: 0.05, noise: 2.5%}
  adam: {lr: 0.0005, noise: 2.5%}
  trim-sgd: {lr: 0.05, noise: 10%, trim: 20%}
