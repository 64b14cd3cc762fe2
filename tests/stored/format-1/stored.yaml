datasets: [digits]
models: [nn2]
epochs: 2
seeds: 3
precision: float32
diagnostics: true
search: {sampler: tpe, trials: 4, race: true}
optimizers:
  sgd: {lr: [0.01, 0.1, 1e30]}
  trim-sgd: {lr: {low: 0.01, high: 0.1, log: true}, noise: 10%, trim: 20%}
