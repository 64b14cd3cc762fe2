"""A small causal transformer, with learnt positions and normalisation before each sublayer."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from trimsgd.errors import InputError


class Transformer(nn.Module):
    """For next-token prediction it has outputs at every position, and for other tasks at the last."""

    def __init__(
        self,
        shape: Sequence[int],
        classes: int,
        vocabulary: int,
        task: str,
        width: int = 64,
        depth: int = 2,
        heads: int = 4,
    ) -> None:
        super().__init__()
        if not vocabulary:
            raise InputError("transformer needs tokens: a text file, or data with `inputs: tokens`.")
        if width % heads:
            raise InputError(f"The transformer's `width` ({width}) must be a multiple of `heads` ({heads}).")
        self.every_position = task == "next-token"
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(shape[0], width)
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.02)
        self.blocks = nn.Sequential(*(_Block(width, heads) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.blocks(self.tokens(tokens) + self.positions.weight[: tokens.shape[1]])
        return self.head(self.norm(x if self.every_position else x[:, -1]))


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(queries, keys, values, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)
