"""A small residual network for images of about 28 to 32 pixels (He et al. 2016, section 4.2)."""

from collections.abc import Sequence

from torch import Tensor, nn

from trimsgd.errors import InputError


class ResNet(nn.Sequential):
    """Three stages of `depth` blocks. Each stage halves the sides and doubles the `width` of
    the one before."""

    def __init__(self, shape: Sequence[int], classes: int, width: int = 16, depth: int = 1) -> None:
        if len(shape) != 3:
            raise InputError(f"resnet needs images, not examples of shape {[*shape]}.")
        blocks, channels = [], width
        for stage in range(3):
            for index in range(depth):
                blocks.append(_Block(channels, width * 2**stage, stride=2 if stage and not index else 1))
                channels = width * 2**stage
        head = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))
        super().__init__(_normalised(shape[0], width, 3), nn.ReLU(), *blocks, *head)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _normalised(inputs, outputs, 3, stride)
        self.second = _normalised(outputs, outputs, 3)
        self.shortcut = _normalised(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def _normalised(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))
