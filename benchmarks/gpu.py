"""The GPU tests and a short benchmark, as a report to paste. It needs neither MLflow, Optuna nor a download.

python -m benchmarks.gpu [--device D] [--minutes M]
"""

import argparse
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import torch

from trimsgd import devices
from trimsgd.errors import InputError

CHECKOUT = Path(__file__).parents[1]
TESTS = ["tests/test_gpu.py", "tests/test_training.py", "tests/test_traced.py", "tests/compiling.py"]
TESTS_SHARE = 0.45  # of the time, at most; the benchmark has the rest


def run_within(seconds: float, title: str, arguments: list[str], environment: dict[str, str]) -> bool:
    """Print a section with the output of a Python command. Returns whether it succeeded in that time."""
    print(f"\n## {title}\n\n```", flush=True)
    began = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-u", *arguments],
        cwd=CHECKOUT,
        env=os.environ | environment,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # so that the processes that it starts can be ended with it
    )
    try:
        verdict = "FAILED" if process.wait(seconds) else "Succeeded"
    except subprocess.TimeoutExpired:
        verdict = "STOPPED at the time limit"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    print(f"\n```\n\n{verdict} after {time.monotonic() - began:.0f} s.", flush=True)
    return process.returncode == 0


def print_machine(device: str) -> None:
    hardware = devices.describe(device, len(os.sched_getaffinity(0)))
    print(f"# trimsgd on {hardware.name}\n")
    if hardware.gpu:
        major, minor = torch.cuda.get_device_capability(device)
        print(f"- sm_{major}{minor}, {hardware.free_memory / 2**30:.1f} GiB free, CUDA {torch.version.cuda}")
        driver = output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
        print(f"- Driver {driver}")
    print(f"- Python {platform.python_version()}, torch {torch.__version__}, Triton {triton_version()}")
    print(f"- {platform.platform()}, {len(os.sched_getaffinity(0))} cores")
    print(f"- Commit {output_of('git', 'describe', '--always', '--dirty')}")


def output_of(*command: str) -> str:
    """Its first line, if it has one."""
    if not shutil.which(command[0]):
        return "unknown"
    printed = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout
    return printed.partition("\n")[0] or "unknown"


def triton_version() -> str:
    try:
        return metadata.version("triton")
    except metadata.PackageNotFoundError:
        return "not installed"


def showing_only(gpu: str) -> dict[str, str]:
    """The environment in which that GPU is `cuda:0`, which the tests use."""
    index, visible = torch.device(gpu).index, os.environ.get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_VISIBLE_DEVICES": visible.split(",")[index] if visible else str(index)}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="`cuda:N`, or `cpu` to try the command out")
    parser.add_argument("--minutes", type=float, default=7.5, help="whatever still runs then is stopped")
    given = parser.parse_args(arguments)
    seconds = 60 * given.minutes
    deadline = time.monotonic() + seconds
    try:
        device = devices.first(given.device)
        print_machine(device)
    except InputError as error:
        sys.exit(str(error))

    kind, environment = ("cpu", {}) if device == "cpu" else ("cuda", showing_only(device))
    tests = ["-m", "pytest", *TESTS, "-k", kind, "-q", "-rfEs", "--tb=short", "-o", "addopts="]
    tests += ["-W", "error:Training without"]  # falling back from compiled code or a CUDA graph is a failure
    passed = run_within(TESTS_SHARE * seconds, "Tests", tests, environment)
    benchmark = ["-m", "benchmarks.trainer", "--short", "--data", "digits", "--device", kind]
    measured = run_within(deadline - time.monotonic(), "Benchmark", benchmark, environment)
    sys.exit(0 if passed and measured else 1)


if __name__ == "__main__":
    main()
