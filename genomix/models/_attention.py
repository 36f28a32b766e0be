"""The transformer layer, on (batch, length, channels)."""

from torch import Tensor, nn
from torch.nn import functional as F

from genomix.nn._norms import LayerNorm
from genomix.nn._rotary import Rotary


class TransformerLayer(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.head_width = heads, head_width
        self.attention_norm = LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * heads * head_width, bias=False)
        self.rotary = Rotary(head_width)
        self.merge = nn.Linear(heads * head_width, width)
        self.mlp_norm = LayerNorm(width)
        self.expand = nn.Linear(width, 2 * width)
        self.activation = nn.GELU()
        self.contract = nn.Linear(2 * width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, turns: Tensor) -> Tensor:
        qkv = self.rotary(self.qkv(self.attention_norm(x)), turns)
        parts = qkv.unflatten(2, (3, self.heads, self.head_width)).unbind(2)
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(queries, keys, values)
        x = x + self.dropout(self.merge(mixed.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.contract(self.activation(self.expand(self.mlp_norm(x)))))
