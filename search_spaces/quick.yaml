# A first look: the paper's six optimizers on scikit-learn's digits. It needs no download and no GPU.
# No optimizer is given a learning rate, so each one's is found.
datasets: [digits]
models: [nn2]
epochs: 15
seeds: 5
shared:
  lr_schedule: sigmoid
optimizers:
  sgd:
  rmsprop:
  adam:
  entropy-sgd:
  acc-sgd:
  trim-sgd:
    rule: sgd
    noise: 5%
    trim: 20%
