"""The raw columns that an exported model takes for some features, and made-up rows of them."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_datamodule.features import cells, graph
from keras_datamodule.features.categorical import CategoricalEncoder
from keras_datamodule.features.cells import Shape
from keras_datamodule.features.feature_set import FeatureSet
from keras_datamodule.features.graph_text import text_feature
from keras_datamodule.features.numeric import NumericEncoder
from keras_datamodule.features.raw import RawEncoder
from keras_datamodule.features.sparse import SparseEncoder
from keras_datamodule.features.spec import Encoder
from keras_datamodule.features.text import TextEncoder
from keras_datamodule.features.tokenizer import Tokenizer

SAMPLE_ROWS = 8
UNSEEN = "a value that train lacks"

# Text in several writing systems, on which TensorFlow's tokenizing could differ from ours.
_SCRIPTS = ("Don't: ÉTÉ, İz & ΟΔΟΣ?", "नमस्ते 世界\u3000مرحبا 👍🏽")


@dataclass(frozen=True)
class GraphInput:
    """One raw column. Numbers are float64, with NaN for missing; strings have "" for missing.

    Attributes:
        holds: "number", "category", "text", "time" or "bytes". All but numbers are strings.
        shape: Of one row. A list, `(None,)`, is padded at its end with missing values.
        sample: The column in some made-up rows. It holds no row of the training data.
    """

    holds: str
    shape: Shape
    sample: Sequence[Any]


def exported(features: FeatureSet) -> graph.Encode:
    """Like `graph.in_graph`, and with text too, since an export gets each text as one string."""
    encoders = {
        name: text_feature(own, name) if isinstance(own, TextEncoder) else graph.mirror(own, name)
        for name, own in features.encoders.items()
    }
    return lambda fields: {name: encode(fields) for name, encode in encoders.items()}


def inputs_of(encoders: Mapping[str, Encoder]) -> dict[str, GraphInput]:
    """The columns that these features are read from."""
    inputs: dict[str, GraphInput] = {}
    for name, encoder in encoders.items():
        inputs |= _inputs(name, encoder, generator_for(name))
    return inputs


def generator_for(name: str) -> np.random.Generator:
    """A generator seeded by a column's name, so that every export makes up the same rows."""
    return np.random.default_rng(zlib.crc32(name.encode()))


def text_input(name: str, tokenizer: Tokenizer) -> GraphInput:
    """A column of text: known words, several scripts, and an empty text."""
    rng, texts = generator_for(name), []
    for length in rng.integers(1, 12, SAMPLE_ROWS - len(_SCRIPTS) - 1):
        texts.append(tokenizer.decode(rng.integers(len(tokenizer), size=length)))
    return GraphInput("text", (), [*texts, *_SCRIPTS, ""])


def _inputs(name: str, encoder: Encoder, rng: np.random.Generator) -> dict[str, GraphInput]:
    def column(holds: str, shape: Shape, draw: Any) -> dict[str, GraphInput]:
        rows = []
        for _ in range(SAMPLE_ROWS):
            sizes = [size or int(rng.integers(1, 6)) for size in shape]
            rows.append(np.asarray(draw(sizes)).tolist())
        rows[rng.integers(1, SAMPLE_ROWS)] = None
        return {name: GraphInput(holds, shape, rows)}

    if isinstance(encoder, TextEncoder):
        return {name: text_input(name, encoder.tokenizer)}
    if isinstance(encoder, NumericEncoder):
        return column("number", encoder.spec.shape, lambda sizes: _near_mean(encoder, sizes, rng))
    if isinstance(encoder, CategoricalEncoder):
        values = [*encoder.vocabulary.values[:3], UNSEEN]
        return column("category", encoder.spec.shape or (), lambda sizes: rng.choice(values, sizes))
    if isinstance(encoder, RawEncoder):
        return column("bytes", encoder.shape, lambda sizes: rng.choice(["1", "2"], sizes))
    assert isinstance(encoder, SparseEncoder)
    lengths = rng.integers(1, 6, SAMPLE_ROWS)
    indices = [rng.integers(encoder.spec.size, size=length).tolist() for length in lengths]
    weights = [rng.random(length).round(2).tolist() for length in lengths]
    fields = zip(encoder.spec.fields(name), (indices, weights), strict=False)
    return {field: GraphInput("number", (None,), rows) for field, rows in fields}


def _near_mean(encoder: NumericEncoder, sizes: list[int], rng: np.random.Generator) -> np.ndarray:
    item = cells.fixed_axes(encoder.spec.shape)
    mean = np.broadcast_to(encoder.mean.reshape(item), sizes)
    if not encoder.spec.is_float:  # They may be ids, so they must stay within train's range.
        return np.where(rng.random(sizes) < 0.5, np.floor(mean), np.ceil(mean)).astype(np.int64)
    values = mean * rng.uniform(0.9, 1.1, sizes) + rng.normal(0, 0.01, sizes) * (mean == 0)
    return to_few_digits(values)


def to_few_digits(values: np.ndarray) -> np.ndarray:
    """Rounds made-up numbers, for a request that people will read."""
    return np.reshape([float(f"{value:.4g}") for value in np.ravel(values)], np.shape(values))
