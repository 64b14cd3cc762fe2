# A first look: the paper's six optimizers on scikit-learn's digits. It needs no download and no GPU.
datasets: [digits]
models: [nn2]
epochs: 15
seeds: 3
shared:
  noise: [0, 5%]
optimizers:
  sgd:
    lr: [0.05, 0.1]
  rmsprop:
    lr: [0.001, 0.005]
  adam:
    lr: [0.001, 0.005]
  entropy-sgd:
    lr: [0.1, 0.5]
  acc-sgd:
    lr: [0.01, 0.05]
  trim-sgd:
    rule: sgd
    lr: [0.05, 0.1]
    trim: 20%
