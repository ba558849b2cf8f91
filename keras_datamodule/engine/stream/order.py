"""Thins, shuffles, mixes and batches streams of blocks. Every draw comes from a stateless seed."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_datamodule.compat.datasets import as_written, scan
from keras_datamodule.engine.stream.spans import Block, Dataset

_WINDOW = 1024


def permutation(size: Any, seed: tf.Tensor) -> tf.Tensor:
    """A random order of `range(size)`."""
    return tf.random.experimental.stateless_shuffle(tf.range(size, dtype=tf.int64), seed)


def thin(blocks: Dataset, rate: float, seed: tf.Tensor) -> Dataset:
    """Keeps a random share of the records. Of n in all, that is `rate * n` rounded, at least 1."""

    def kept_of(seen: tf.Tensor) -> tf.Tensor:
        nearest = tf.cast(tf.cast(seen, tf.float64) * rate + 0.5, tf.int64)
        return tf.maximum(nearest, tf.minimum(seen, 1))

    def draw(before: tf.Tensor, block: Block) -> tuple[tf.Tensor, Block]:
        size = tf.size(block.places, tf.int64)
        rows = permutation(size, _vary(seed, before))[: kept_of(before + size) - kept_of(before)]
        return before + size, block.take(tf.sort(rows))

    return scan(blocks.rebatch(_WINDOW), tf.constant(0, tf.int64), draw)


def shuffle(blocks: Dataset, buffer: int, seed: tf.Tensor, hold_back: bool = True) -> Dataset:
    """Mixes each `buffer` new records with those held back, holds `buffer`, and emits the rest.

    It mixes as `Dataset.shuffle` does, at a fraction of its cost for each record. Without
    `hold_back`, each `buffer` records are shuffled alone. With it, an empty block ends the data.
    """

    def mix(state: tuple[tf.Tensor, Block], new: Block) -> Any:
        turn, held = state
        pool = Block(*(tf.concat(pair, 0) for pair in zip(held, new, strict=True)))
        rows = permutation(tf.size(pool.places, tf.int64), _vary(seed, turn))
        stay = buffer * tf.cast(tf.size(new.places) > 0, tf.int32) if hold_back else 0
        return (turn + 1, pool.take(rows[:stay])), pool.take(rows[stay:])

    blocks = blocks.rebatch(buffer)
    if hold_back:
        blocks = blocks.concatenate(Dataset.from_tensors(Block.empty()))
    return scan(blocks, (tf.constant(0, tf.int64), Block.empty()), mix)


def blend(streams: Sequence[Dataset], quotas: Sequence[int]) -> Dataset:
    """Interleaves streams of the given lengths evenly, in the pattern that `Order` uses."""
    if len(streams) == 1:
        return streams[0]

    @as_written
    def choose(start: tf.Tensor) -> tf.Tensor:
        total = sum(quotas)
        positions = tf.range(start, tf.minimum(start + _WINDOW, total))
        choices, open_ = tf.zeros_like(positions), tf.ones_like(positions, tf.bool)
        for quota in quotas[:-1]:
            before = (positions * quota + total // 2) // total
            open_ &= ((positions + 1) * quota + total // 2) // total <= before
            choices += tf.cast(open_, tf.int64)
            positions, total = positions - before, total - quota
        return choices

    choices = Dataset.range(0, sum(quotas), _WINDOW).map(choose).unbatch()
    singles = [stream.unbatch() for stream in streams]
    return Dataset.choose_from_datasets(singles, choices).batch(_WINDOW)


def overlapping(blocks: Dataset, size: int, shift: int, drop_remainder: bool) -> Dataset:
    """Batches that start `shift` apart. A short last one comes only if it has new records."""

    @as_written
    def join(window: Block) -> Dataset:
        return Dataset.zip(Block(*(field.batch(size) for field in window)))

    @as_written
    def counts(step: tf.Tensor, block: Block) -> tf.Tensor:
        rows = tf.size(block.places)
        return rows >= size if drop_remainder else (rows > size - shift) | (step < 1)

    batches = blocks.unbatch().window(size, shift).flat_map(join)
    return batches.enumerate().filter(counts).map(as_written(lambda _, block: block))


def _vary(seed: tf.Tensor, turn: tf.Tensor) -> tf.Tensor:
    return seed + tf.stack([turn, 0])
