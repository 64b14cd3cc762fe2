datasets: [my_data.npz]
models: [my_code.py:SmallConvNet, nn2]
epochs: 5
seeds: 3
optimizers:
  signum:
    rule: my_code.py:Signum
    lr: 0.002
    beta: [0.5, 0.9]
  packed-signum:
    rule: my_code.py:PackedSignum
    lr: 0.002
    beta: [0.5, 0.9]
  sgd:
    lr: [0.03, 0.1]
  trim-sgd:
    lr: [0.03, 0.1]
    noise: 10%
    trim: 20%
