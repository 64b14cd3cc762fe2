"""`python -m benchmarks`: the trainer's benchmark, then that of whole studies, on this machine's device."""

from benchmarks import launch, trainer

if __name__ == "__main__":
    trainer.main([])
    launch.main()
