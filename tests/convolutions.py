"""The Triton kernels of a pooled convolution, beside PyTorch's own layers and their gradients."""

import torch
from torch.nn.functional import conv2d, max_pool2d

from trimsgd.train.fused.layers import conv_pool_by_kernels

# runs, groups that share a batch, channels, outputs, height, width, batch
ODD_SIDES = (4, 2, 2, 3, 9, 8, 5)
SEVERAL_CELLS_EACH_WAY = (1, 1, 6, 17, 12, 15, 16)
SEVERAL_BLOCKS_OF_EACH_KIND = (1, 1, 33, 65, 6, 7, 129)
OF_LENET = [(4, 2, 1, 20, 28, 28, 128), (4, 4, 20, 50, 12, 12, 128)]


def assert_kernels_follow_pytorch(sizes, precision, device="cpu"):
    """With values of -1, 0 and 1, every sum is exact even in bfloat16, and many maxima are tied."""
    runs, groups, channels, out, height, width, batch = sizes
    generator = torch.Generator().manual_seed(0)

    def signs_or_zeros(*shape):
        signs = torch.randint(-1, 2, shape, generator=generator)
        return (signs * (torch.rand(shape, generator=generator) < 0.5)).float()

    weight, bias = signs_or_zeros(runs, out, channels * 25).requires_grad_(), signs_or_zeros(runs, out, 1)
    shared_x = signs_or_zeros(groups, channels, height, width, batch)
    x = shared_x.repeat_interleave(runs // groups, 0).requires_grad_()
    with torch.backends.nnpack.flags(enabled=False):  # its transforms would round
        convolved = [
            conv2d(x[run].movedim(-1, 0), weight[run].view(out, channels, 5, 5), bias[run, :, 0])
            for run in range(runs)
        ]
    wanted = torch.stack([max_pool2d(each, 2).movedim(0, -1) for each in convolved])
    dy = signs_or_zeros(*wanted.shape)
    wanted.backward(dy)

    y, pull = conv_pool_by_kernels(
        weight.detach().to(device, precision), bias.to(device), shared_x.to(device, precision)
    )
    pulled = pull(dy.to(device, precision))
    assert torch.equal(y.cpu(), wanted)
    assert torch.equal(pulled.weight.cpu(), weight.grad)
    assert torch.equal(pulled.input().float().cpu(), x.grad)
