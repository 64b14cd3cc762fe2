import os

# On tensors this small, threads only wait for each other, and for very long on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")
