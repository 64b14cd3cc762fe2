# Settings for which a plain PyTorch loop's results are known.
datasets: [mnist]
models: [nn2]
epochs: 100
seeds: 1
select_on: test
optimizers:
  plain: {rule: sgd, lr: 0.01}
  noise: {rule: sgd, lr: 0.01, noise: 2.5%}
  noise-trim: {rule: sgd, lr: 0.01, noise: 10%, trim: 20%}
