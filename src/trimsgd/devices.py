"""Which devices train, and how much they take on."""

import ctypes
import platform

import torch

from trimsgd.errors import InputError
from trimsgd.hardware import Hardware

_TAKEN = ("out of memory", "busy or unavailable")  # CUDA's words for a card that another job occupies
_faults: dict[str, str] = {}  # for each GPU that this process has tried: why it cannot train, or nothing


def resolve(device: str | None) -> list[str]:
    """The devices that `cpu`, `cuda`, `cuda:N` or a comma-separated list stands for.

    By default they are the GPUs that can run a kernel, or else the CPU.
    """
    gpus, wanted = _gpus(), _wanted(device)
    if wanted == "auto":
        return [gpu for gpu in gpus if not _fault(gpu)] or ["cpu"]
    if wanted == "cpu":
        return ["cpu"]
    if wanted == "cuda" and gpus:
        return gpus
    names = list(dict.fromkeys(name.strip() for name in wanted.split(",")))
    if missing := [name for name in names if name not in gpus]:
        raise InputError(
            f"There is no device {missing[0]!r} here. PyTorch finds: {', '.join(['cpu', *gpus])}."
        )
    return names


def first(device: str | None) -> str:
    """The first device that `resolve` gives. It tries no GPU beyond that one, as trying takes its memory."""
    if _wanted(device) == "auto":
        return next((gpu for gpu in _gpus() if not _fault(gpu)), "cpu")
    return resolve(device)[0]


def prepare(device: str) -> None:
    """Set this process up to train on `device`, as one worker among others."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # decaying momenta turn denormal, which slows some processors manyfold
    if device != "cpu":
        torch.cuda.set_device(device)
        make_gpus_exact()
    if platform.libc_ver()[0] == "glibc":
        # Keep freed blocks. Otherwise each step's large buffers are mapped and faulted in anew.
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 256 << 20)


def make_gpus_exact() -> None:
    """Keep TF32 out of float32, and timing out of the choice of cuDNN's algorithms."""
    torch.set_float32_matmul_precision("highest")  # TORCH_ALLOW_TF32_CUBLAS_OVERRIDE starts it at "high"
    cudnn = torch.backends.cudnn
    cudnn.deterministic, cudnn.benchmark = True, False
    cudnn.allow_tf32 = False
    # That alone leaves these two to follow `torch.backends.fp32_precision`, which any code may set.
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"  # type: ignore[attr-defined]


def describe(device: str | None, cores: int) -> Hardware:
    """Look at the devices that `device` stands for, on a machine with that many cores."""
    names = tuple(resolve(device))
    software = f"{torch.__version__}, {torch.backends.cpu.get_cpu_capability()}"
    if names == ("cpu",):
        features = torch.cpu.get_capabilities()
        fast = bool(features.get("avx512_bf16")) and torch.backends.mkldnn.is_available()
        name = f"CPU, {features.get('cpu_name') or platform.machine()}"
        return Hardware(name, names, cores, fast, notes=_notes("Training on the CPU, as"), software=software)
    if broken := [name for name in names if _fault(name)]:
        raise InputError(f"Choose another --device, as {_complaint(broken[0])}")
    free = {name: _free_memory(name) for name in names}
    if _wanted(device) == "auto":  # leave out those that another job has filled
        names = tuple(name for name in names if free[name] >= max(free.values()) / 4)
    if full := [name for name in names if not free[name]]:
        raise InputError(f"{full[0]} is full, or held by another process. Choose another --device.")
    fast = all(torch.cuda.get_device_capability(name) >= (8, 0) for name in names)
    least_free = min(free[name] for name in names)
    notes = _notes("Leaving out a GPU, as")
    return Hardware(
        torch.cuda.get_device_name(names[0]), names, len(names), fast, least_free, notes, software
    )


def _gpus() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def _wanted(device: str | None) -> str:
    return (device or "auto").strip().lower()


def _fault(gpu: str) -> str:
    """PyTorch counts a card even if the driver is too old, or if it was built without code for the card."""
    if gpu not in _faults:
        try:
            _run_a_kernel(gpu)
            _faults[gpu] = ""
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            first_line = str(error).strip().partition("\n")[0]
            _faults[gpu] = "" if any(words in first_line for words in _TAKEN) else first_line
    return _faults[gpu]


def _run_a_kernel(gpu: str) -> None:
    torch.ones(1, device=gpu).item()


def _complaint(gpu: str) -> str:
    return f"PyTorch {torch.__version__} cannot run on {gpu}: {_faults[gpu]}"


def _notes(consequence: str) -> tuple[str, ...]:
    return tuple(f"{consequence} {_complaint(gpu)}" for gpu, fault in _faults.items() if fault)


def _free_memory(device: str) -> int:
    try:
        return torch.cuda.mem_get_info(device)[0]
    except RuntimeError:  # asking takes a context, which a full or exclusively held card refuses
        return 0
