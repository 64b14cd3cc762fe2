datasets: {noisy: {data: digits, corrupt: 20%}}
models: {small: {model: nn2, width: 2}}
epochs: 2
seeds: 3
precision: float32
objective: accuracy
search: {sampler: random, trials: 2, repeats: 3}
shared: {lr_schedule: cosine, warmup: 10%}
optimizers:
  adamw: {lr: {low: 0.01, high: 0.1, log: true}}
