datasets: [digits]
models: [nn2]
epochs: 2
seeds: 1
optimizers:
  sgd: {lr: 0.1}
  adamw: {rule: "torch.optim:AdamW", lr: 0.001}
  mine: {rule: "mine.py:Clipped", lr: 0.1, clip: [0, 0.01]}
