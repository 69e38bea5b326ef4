"""One transformer block of the image tower, as a branch runs it.

Equation 5 appends prompts to a block's input, and the next block discards the outputs at their positions. So they
need no query and no MLP: they are only extra keys and values, which no picture changes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

Step = Callable[[Tensor], Tensor]
MLP_LAYERS = ("fc1", "fc2")
LINEAR_LAYERS = ("query", "key", "value", "output", *MLP_LAYERS)


class Prompts(NamedTuple):
    """Keys and values as (1, tokens, width), or as (branches, 1, tokens, width) for branches that run as one batch."""

    keys: Tensor
    values: Tensor


def attend(queries: Tensor, keys: Tensor, values: Tensor, num_heads: int) -> Tensor:
    """Attention on (batch, tokens, width)."""
    queries, keys, values = (_split_heads(tokens, num_heads) for tokens in (queries, keys, values))
    if queries.requires_grad and queries.is_cpu and queries.dtype == torch.bfloat16:
        # There, the fused kernel's backward pass takes several times as long as these products do.
        attended = (queries * queries.shape[-1] ** -0.5 @ keys.mT).softmax(-1) @ values
    else:
        attended = functional.scaled_dot_product_attention(queries, keys, values)
    return attended.transpose(1, 2).flatten(2)


@dataclass(frozen=True)
class Mlp:
    """A block's MLP, with other layers than the backbone's."""

    fc1: Any
    activation_fn: Step
    fc2: Any

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.fc2(self.activation_fn(self.fc1(inputs)))


@dataclass(frozen=True)
class Block:
    """The modules of a pre-norm block, under names that all backbones share.

    Attributes:
        whole: The backbone's block itself, which is called for as long as no part has been changed.
        mlp: It has the parts `fc1`, `activation_fn` and `fc2`.
        attention_scale: A LayerScale, in the backbones that have one. So is `mlp_scale`.
    """

    whole: nn.Module | None
    num_heads: int
    attention_norm: Any
    query: Any
    key: Any
    value: Any
    output: Any
    mlp_norm: Any
    mlp: Any
    attention_scale: Step | None = None
    mlp_scale: Step | None = None
    attend: Callable[[Tensor, Tensor, Tensor, int], Tensor] = attend
    prompts: Prompts | None = None

    def changed(self, **parts: Any) -> "Block":
        """Return a block with these parts in place of its own. The backbone is not touched."""
        if parts.keys() & MLP_LAYERS:
            fc1, fc2 = (parts.pop(name, self.part(name)) for name in MLP_LAYERS)
            parts["mlp"] = Mlp(fc1, self.mlp.activation_fn, fc2)
        return replace(self, whole=None, **parts) if parts else self

    def part(self, name: str) -> Any:
        """Return a module by the name that `changed` takes."""
        return getattr(self.mlp if name in MLP_LAYERS else self, name)

    def prompted(self, tokens: Tensor) -> "Block":
        """Return the block with these (tokens, width) appended to its input."""
        if not len(tokens):
            return self
        normed = self.attention_norm(tokens.to(self.key.weight.dtype))[None]
        return self.changed(prompts=Prompts(self.key(normed), self.value(normed)))

    def __call__(self, hidden: Tensor) -> Tensor:
        """Take (..., tokens, width) one block further."""
        if self.whole is not None:
            return self.whole(hidden, None)
        normed = self.attention_norm(hidden)
        queries, (keys, values) = self.query(normed), self._keys_and_values(normed)
        queries = queries.expand(*keys.shape[:-2], -1, -1)
        attended = self.attend(queries.flatten(0, -3), keys.flatten(0, -3), values.flatten(0, -3), self.num_heads)
        return self._update(hidden, attended.unflatten(0, queries.shape[:-2]))

    def class_token(self, hidden: Tensor) -> Tensor:
        """Return the output's first token alone, which is all that the last block of many towers is needed for."""
        normed = self.attention_norm(hidden)
        query = self.query(normed[:, :1])
        if type(self.key) is type(self.value) is nn.Linear:
            attended = self._attend_without_keys(query[:, 0], normed)
        else:
            attended = self.attend(query, *self._keys_and_values(normed), self.num_heads)
        return self._update(hidden[:, :1], attended)

    def attention_weights(self, hidden: Tensor) -> Tensor:
        """Return (faces, heads, tokens, tokens + prompts)."""
        normed = self.attention_norm(hidden)
        queries = _split_heads(self.query(normed), self.num_heads)
        keys = _split_heads(self._keys_and_values(normed)[0], self.num_heads)
        return (queries @ keys.mT * queries.shape[-1] ** -0.5).softmax(-1)

    def _keys_and_values(self, normed: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self.key(normed), self.value(normed)
        if self.prompts is None:
            return keys, values
        shape = (*self.prompts.keys.shape[:-3], normed.shape[-3], -1, -1)
        return (
            torch.cat([keys.expand(shape), self.prompts.keys.to(keys.dtype).expand(shape)], dim=-2),
            torch.cat([values.expand(shape), self.prompts.values.to(values.dtype).expand(shape)], dim=-2),
        )

    def _update(self, hidden: Tensor, attended: Tensor) -> Tensor:
        update = self.output(attended)
        hidden = hidden + (update if self.attention_scale is None else self.attention_scale(update))
        update = self.mlp(self.mlp_norm(hidden))
        return hidden + (update if self.mlp_scale is None else self.mlp_scale(update))

    def _attend_without_keys(self, query: Tensor, normed: Tensor) -> Tensor:
        """It is cheaper to project one query back to the tokens than to give every token a key and a value."""
        heads, num_tokens = self.num_heads, normed.shape[1]
        query = query.unflatten(-1, (heads, -1))  # (faces, heads, head width)
        query = query * query.shape[-1] ** -0.5
        key_weight, value_weight = (layer.weight.unflatten(0, (heads, -1)) for layer in (self.key, self.value))

        scores = _by_head(query, key_weight) @ normed.mT  # (faces, heads, tokens)
        if self.key.bias is not None:
            scores = scores + (query * self.key.bias.view(heads, -1)).sum(-1, keepdim=True)
        if self.prompts is not None:
            scores = torch.cat([scores, _by_head(query, _split_heads(self.prompts.keys, heads)[0].mT)], dim=-1)
        shares = scores.softmax(-1)

        token_shares = shares[..., :num_tokens]
        attended = _by_head(token_shares @ normed, value_weight.mT)  # (faces, heads, head width)
        if self.value.bias is not None:
            attended = attended + token_shares.sum(-1, keepdim=True) * self.value.bias.view(heads, -1)
        if self.prompts is not None:
            attended = attended + _by_head(shares[..., num_tokens:], _split_heads(self.prompts.values, heads)[0])
        return attended.flatten(1)[:, None]


@dataclass
class Trace:
    """Collects what transformers' `output_hidden_states` and `output_attentions` ask for."""

    output_hidden_states: bool | None
    output_attentions: bool | None
    states: list[Tensor] = field(default_factory=list)
    attentions: list[Tensor] = field(default_factory=list)

    def __call__(self, block: Block, hidden: Tensor) -> Tensor:
        """Run a block."""
        if self.output_attentions:
            self.attentions.append(block.attention_weights(hidden))
        self.states = [*(self.states or [hidden]), block(hidden)]
        return self.states[-1]

    def outputs(self) -> dict[str, tuple[Tensor, ...] | None]:
        return {
            "hidden_states": tuple(self.states) if self.output_hidden_states else None,
            "attentions": tuple(self.attentions) if self.output_attentions else None,
        }


def _split_heads(tokens: Tensor, num_heads: int) -> Tensor:
    """(batch, tokens, width) becomes (batch, heads, tokens, head width)."""
    return tokens.unflatten(-1, (num_heads, -1)).transpose(1, 2)


def _by_head(vectors: Tensor, matrices: Tensor) -> Tensor:
    """(batch, heads, m) times (heads, m, n) gives (batch, heads, n)."""
    return (vectors.transpose(0, 1) @ matrices).transpose(0, 1)
