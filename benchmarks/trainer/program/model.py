"""A decoder-only transformer. It is narrow, so that a step on a CPU is short, and deep, like a real one."""

import flax.linen as nn
import jax
import jax.numpy as jnp

VOCABULARY, LENGTH, WIDTH, HEADS, LAYERS = 512, 32, 64, 4, 12


def rotate(x: jax.Array) -> jax.Array:
    half = x.shape[-1] // 2
    angles = jnp.arange(LENGTH)[:, None, None] / 10_000 ** (jnp.arange(half) / half)
    first, second, sin, cos = x[..., :half], x[..., half:], jnp.sin(angles), jnp.cos(angles)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        normed = nn.RMSNorm()(x)
        query, key, value = (nn.DenseGeneral((HEADS, WIDTH // HEADS), use_bias=False)(normed) for _ in "qkv")
        attended = jax.nn.dot_product_attention(rotate(query), rotate(key), value, is_causal=True)
        x += nn.DenseGeneral(WIDTH, axis=(-2, -1), use_bias=False)(attended)
        normed = nn.RMSNorm()(x)
        gate, up = (nn.Dense(4 * WIDTH, use_bias=False)(normed) for _ in range(2))
        return x + nn.Dense(WIDTH, use_bias=False)(nn.silu(gate) * up)


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        embedding = nn.Embed(VOCABULARY, WIDTH)
        x = embedding(tokens)
        for _ in range(LAYERS):
            x = Block()(x)
        return embedding.attend(nn.RMSNorm()(x))
