"""The compiled step's real CUDA code, written, compiled, counted and run without a GPU. See docs/gpu.md."""
