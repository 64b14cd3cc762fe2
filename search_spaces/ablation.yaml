# What label noise and trimming each contribute: Figures 2 to 5 of Nakamura, Sohn, Won and Hong
# (arXiv 2012.11073). The figures show test loss for every setting, so this study selects on test data.
datasets: [mnist, fashion-mnist, emnist-letters]
models: [nn2, nn3, lenet]
epochs: 100
seeds: 10
select_on: test
shared:
  lr: 0.01  # the one rate that the paper names for these figures
  noise: [0, 2.5%, 5%, 7.5%, 10%, 15%]
optimizers:
  # Figures 3 to 5, and the last row of Figure 2.
  sgd:
  trim-sgd:
    rule: sgd
    trim: [10%, 20%, 40%]
    trim_schedule: [constant, linear]
  # The first two rows of Figure 2. The paper trains these for 500 epochs:
  #   --set optimizers=basic-sgd --set epochs=500 --set name=figure-2
  basic-sgd:
    rule: sgd
    momentum: 0
    lr_schedule: constant
    weight_decay: [0, 5e-4]
    noise: [0, 2.5%]
