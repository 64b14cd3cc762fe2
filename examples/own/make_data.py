"""Write scikit-learn's 8×8 digits beside this file, with Keras's keys and labels that are words."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

digits = load_digits()
x = (digits.images / 16).astype(np.float32)
y = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])[digits.target]
np.savez(
    Path(__file__).with_name("my_data.npz"),
    x_train=x[:1400],
    y_train=y[:1400],
    x_test=x[1400:],
    y_test=y[1400:],
)
