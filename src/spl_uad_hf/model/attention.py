"""The fast form of equation 5: image prompts as extra keys and values.

A block discards its outputs at the prompts' positions, so the prompts need no query and no MLP.
"""

import torch
from torch import Tensor
from torch.nn import functional

from spl_uad_hf.model.towers import Block


def with_prompts(block: Block, prompts: Tensor) -> Block:
    """Return the block with the keys and values of these (tokens, width) prompts, which no picture changes."""
    if not len(prompts):
        return block
    normed = block.attention_norm(prompts)
    keys, values = (_split_heads(project(normed), block) for project in (block.key, block.value))
    return block._replace(prompt_keys=keys, prompt_values=values)


def run_block(block: Block, hidden: Tensor, class_token_only: bool = False) -> Tensor:
    """Run one block on (batch, tokens, width). The last block of a tower often needs the class token alone."""
    normed = block.attention_norm(hidden)
    if class_token_only:
        hidden, attended = hidden[:, :1], _attend_from_class_token(block, normed)
    else:
        attended = _attend(block, normed)
    hidden = add_update(hidden, block.output(attended), block.attention_gain)
    return add_update(hidden, block.contract(block.activation(block.expand(block.mlp_norm(hidden)))), block.mlp_gain)


def _attend(block: Block, normed: Tensor) -> Tensor:
    queries, keys, values = (_split_heads(project(normed), block) for project in (block.query, block.key, block.value))
    if block.prompt_keys is not None and block.prompt_values is not None:
        keys = torch.cat([keys, block.prompt_keys.expand(keys.shape[0], -1, -1, -1)], dim=2)
        values = torch.cat([values, block.prompt_values.expand(values.shape[0], -1, -1, -1)], dim=2)
    return functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)


def _attend_from_class_token(block: Block, normed: Tensor) -> Tensor:
    """With one query, it is cheaper to project it back to the tokens than to give every token a key and a value."""
    heads, num_tokens = block.num_heads, normed.shape[1]
    query = block.query(normed[:, 0]).unflatten(-1, (heads, -1))  # (batch, heads, head width)
    query = query * query.shape[-1] ** -0.5
    key_weight, value_weight = (layer.weight.unflatten(0, (heads, -1)) for layer in (block.key, block.value))

    scores = _by_head(query, key_weight) @ normed.mT  # (batch, heads, tokens)
    if block.key.bias is not None:
        scores = scores + (query * block.key.bias.view(heads, -1)).sum(-1, keepdim=True)
    if block.prompt_keys is not None:
        scores = torch.cat([scores, _by_head(query, block.prompt_keys.mT)], dim=-1)
    shares = scores.softmax(-1)

    token_shares = shares[..., :num_tokens]
    attended = _by_head(token_shares @ normed, value_weight.mT)  # (batch, heads, head width)
    if block.value.bias is not None:
        attended = attended + token_shares.sum(-1, keepdim=True) * block.value.bias.view(heads, -1)
    if block.prompt_values is not None:
        attended = attended + _by_head(shares[..., num_tokens:], block.prompt_values)
    return attended.flatten(1)[:, None]


def _by_head(vectors: Tensor, matrices: Tensor) -> Tensor:
    """(batch, heads, m) times (heads, m, n) gives (batch, heads, n)."""
    return (vectors.transpose(0, 1) @ matrices).transpose(0, 1)


def _split_heads(tokens: Tensor, block: Block) -> Tensor:
    """(..., tokens, width) becomes (..., heads, tokens, head width)."""
    return tokens.unflatten(-1, (block.num_heads, -1)).transpose(-3, -2)


def add_update(hidden: Tensor, update: Tensor, gain: Tensor | None) -> Tensor:
    return hidden + update if gain is None else torch.addcmul(hidden, update, gain)
