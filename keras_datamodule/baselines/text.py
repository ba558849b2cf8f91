"""Small models for text: a convolutional classifier and tagger, and two Transformers."""

from typing import Any

import keras
from keras import layers, ops

from keras_datamodule.kinds.text.chat_module import ChatDataModule
from keras_datamodule.kinds.text.classification import TextDataModule
from keras_datamodule.kinds.text.language_model import LanguageModelDataModule
from keras_datamodule.kinds.text.module import TextModule
from keras_datamodule.kinds.text.parallel import ParallelTextDataModule
from keras_datamodule.kinds.text.tagging_module import TaggingDataModule
from keras_datamodule.training.metrics import Perplexity, TokenAccuracy

_POSITIONS = 512  # Later positions share the last embedding, so that any length runs.


def classifier(
    data: TextDataModule,
    *,
    decay_epochs: int = 6,
    width: int = 128,
    dropout: float = 0.3,
    learning_rate: float = 4e-3,
) -> keras.Model:
    """Embeddings, one convolution and a maximum over the text. It regresses on a float label."""
    inputs = data.keras_inputs()
    pooled = []
    for prefix in _prefixes(inputs):
        real = ops.expand_dims(ops.cast(inputs[f"{prefix}padding_mask"], "float32"), -1)
        x = layers.Embedding(data.vocab_size, width)(inputs[f"{prefix}token_ids"])
        if (segments := inputs.get(f"{prefix}segment_ids")) is not None:
            x += layers.Embedding(2, width)(segments)
        x = layers.Dropout(dropout)(x) * real  # Zeroed, so that padding changes nothing.
        x = layers.Conv1D(2 * width, 3, padding="same", activation="relu")(x) * real
        pooled.append(layers.GlobalMaxPooling1D()(x))
    for name, value in inputs.items():
        if not name.endswith(("token_ids", "padding_mask", "segment_ids")):
            pooled.append(layers.Flatten()(ops.cast(value, "float32")))
    x = layers.Dropout(dropout)(layers.Concatenate()(pooled))
    model = keras.Model(inputs, layers.Dense(data.num_classes or 1)(x), name="classifier")
    optimizer = _optimizer(data, learning_rate, decay_epochs)
    if data.num_classes is None:
        model.compile(optimizer, "mse", weighted_metrics=["mae"])
    else:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(optimizer, loss, weighted_metrics=["accuracy"])
    return model


def tagger(
    data: TaggingDataModule,
    *,
    decay_epochs: int = 8,
    width: int = 128,
    depth: int = 2,
    dropout: float = 0.3,
    learning_rate: float = 5e-3,
) -> keras.Model:
    """Embeddings, and convolutions that each look two tokens to either side."""
    inputs = data.keras_inputs()
    real = ops.expand_dims(ops.cast(inputs["padding_mask"], "float32"), -1)
    x = layers.Embedding(data.vocab_size, width)(inputs["token_ids"])
    if "segment_ids" in inputs:
        x += layers.Embedding(1, width)(inputs["segment_ids"])
    for _ in range(depth):
        seen = layers.Dropout(dropout)(x) * real  # Zeroed, so that padding changes nothing.
        x += layers.Conv1D(width, 5, padding="same", activation="relu")(seen)
    scores = layers.Dense(data.num_classes)(layers.Dropout(dropout)(x))
    model = keras.Model(inputs, scores, name="tagger")
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    optimizer = _optimizer(data, learning_rate, decay_epochs)
    model.compile(optimizer, loss, weighted_metrics=[TokenAccuracy()])
    return model


def translator(
    data: ParallelTextDataModule,
    *,
    decay_epochs: int = 2,
    width: int = 96,
    depth: int = 1,
    heads: int = 4,
    learning_rate: float = 6e-3,
) -> keras.Model:
    """An encoder-decoder Transformer. Several sources are attended to as one sequence."""
    inputs = data.keras_inputs()
    encoded, masks = [], []
    for prefix in _prefixes(inputs):
        if prefix != "decoder_":
            mask = ops.expand_dims(inputs[f"{prefix}padding_mask"], 1)  # [B, 1, L]
            x = _embed(inputs[f"{prefix}token_ids"], data.source_tokenizer.vocab_size, width)
            for _ in range(depth):
                x = _feed_forward(_attend(x, heads, attention_mask=mask))
            encoded.append(layers.LayerNormalization()(x))
            masks.append(mask)
    memory, mask = ops.concatenate(encoded, axis=1), ops.concatenate(masks, axis=2)

    vocab_size = data.target_tokenizer.vocab_size
    x = _embed(inputs["decoder_token_ids"], vocab_size, width)
    for _ in range(depth):
        x = _attend(x, heads, use_causal_mask=True)
        x = _feed_forward(_attend(x, heads, memory, attention_mask=mask))
    model = keras.Model(inputs, _logits(x, vocab_size), name="translator")
    return _compile_for_tokens(model, _optimizer(data, learning_rate, decay_epochs))


def language_model(
    data: LanguageModelDataModule | ChatDataModule,
    *,
    decay_epochs: int = 3,
    width: int = 64,
    depth: int = 2,
    heads: int = 4,
    learning_rate: float = 1e-2,
) -> keras.Model:
    """A causal Transformer. In packed rows, a document attends only to itself."""
    inputs = data.keras_inputs()
    same_document = None
    if (segments := inputs.get("segment_ids")) is not None:
        same_document = ops.equal(ops.expand_dims(segments, 2), ops.expand_dims(segments, 1))
    x = _embed(inputs["token_ids"], data.vocab_size, width, inputs.get("positions"))
    for _ in range(depth):
        x = _feed_forward(_attend(x, heads, attention_mask=same_document, use_causal_mask=True))
    if getattr(data, "target_mode", None) == "next":  # From the last token that isn't padding.
        real = ops.cast(inputs["padding_mask"], "int32")
        # Counting real tokens from the end, the last one has the count 1.
        is_last = ops.equal(ops.flip(ops.cumsum(ops.flip(real, 1), axis=1), 1), 1)
        x = ops.sum(x * ops.expand_dims(ops.cast(is_last, x.dtype), -1), axis=1)
    model = keras.Model(inputs, _logits(x, data.vocab_size), name="language_model")
    return _compile_for_tokens(model, _optimizer(data, learning_rate, decay_epochs))


def _prefixes(inputs: dict[str, Any]) -> list[str]:
    """What each text's inputs start with: "decoder_" for "decoder_token_ids"."""
    return [name.removesuffix("token_ids") for name in inputs if name.endswith("token_ids")]


def _embed(ids: Any, vocab_size: int, width: int, positions: Any = None) -> Any:
    if positions is None:
        positions = ops.cumsum(ops.ones_like(ids), axis=1) - 1
    places = layers.Embedding(_POSITIONS, width)(ops.minimum(positions, _POSITIONS - 1))
    return layers.Embedding(vocab_size, width)(ids) + places


def _attend(x: Any, heads: int, memory: Any = None, **masks: Any) -> Any:
    query = layers.LayerNormalization()(x)
    attention = layers.MultiHeadAttention(heads, x.shape[-1] // heads)
    return x + attention(query, query if memory is None else memory, **masks)


def _feed_forward(x: Any) -> Any:
    hidden = layers.Dense(2 * x.shape[-1], activation="relu")(layers.LayerNormalization()(x))
    return x + layers.Dense(x.shape[-1])(hidden)


def _logits(x: Any, vocab_size: int) -> Any:
    return layers.Dense(vocab_size)(layers.LayerNormalization()(x))


def _optimizer(data: TextModule, learning_rate: float, epochs: int) -> keras.Optimizer:
    """Adam, warmed up, and then slowed down over `epochs` to a twentieth of its rate."""
    steps = epochs * (data.steps_per_epoch or 1)
    warmup = steps // 20
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0 if warmup else learning_rate,
        max(1, steps - warmup),
        alpha=0.05,
        warmup_target=learning_rate if warmup else None,
        warmup_steps=warmup,
    )
    return keras.optimizers.Adam(schedule, beta_2=0.98)


def _compile_for_tokens(model: keras.Model, optimizer: keras.Optimizer) -> keras.Model:
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, weighted_metrics=[Perplexity(), TokenAccuracy()])
    return model
