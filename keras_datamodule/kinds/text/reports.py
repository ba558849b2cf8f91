"""What `describe()`, `plot()` and `inspect` show of text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_datamodule.engine.plan.examples import as_array, pick
from keras_datamodule.features.text import Text
from keras_datamodule.features.token_ids import IdTokenizer
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.kind import Batch, Report, Selection
from keras_datamodule.kind.pictures import Figure
from keras_datamodule.kinds.text import pictures
from keras_datamodule.kinds.text.admission import lengths_of
from keras_datamodule.kinds.text.fields import TextRowState
from keras_datamodule.kinds.text.parts import units_of

_SAMPLE_VALUES = 1 << 20
_MANY_UNKNOWN = 0.05


@dataclass(frozen=True)
class TextReport(Report):
    """What all text kinds report: their tokenizers, and the share of unknown tokens."""

    text_specs: Mapping[str, Text]

    def details(self) -> dict[str, Any]:
        tokenizers = self.state.tokenizers
        is_shared = len(set(map(id, tokenizers.values()))) == 1
        details: dict[str, Any] = {}
        for side, tokenizer in tokenizers.items():
            name = "none" if isinstance(tokenizer, IdTokenizer) else self.text_specs[side].tokenizer
            summary = f"{name}, {tokenizer.vocab_size:,} ids"
            details["tokenizer" if is_shared else f"{side} tokenizer"] = summary
        shares = {split: f"{self._unknown_share(split):.1%}" for split in self.overview.examples}
        return details | {"unknown tokens, in a sample": shares}

    def concerns(self) -> list[str]:
        return [
            f"{share:.0%} of the tokens of {split} are unknown. Raise `vocab_size`, or try "
            'lowercase=True or tokenizer="bpe".'
            for split in self.overview.examples
            if (share := self._unknown_share(split)) > _MANY_UNKNOWN
        ]

    def decode(self, batch: Batch) -> Batch:
        x = dict(batch.x)
        for key, mask in _id_keys(x).items():
            rows = [ids[real] for ids, real in zip(x[key], x.pop(mask), strict=True)]
            x[key] = np.array(self._tokenizer_for(key).decode(rows))
        return batch._replace(x=x, y=None if batch.y is None else self.decode_labels(batch.y))

    def decode_labels(self, y: np.ndarray) -> np.ndarray:
        """`y` as words."""
        return np.array(self._tokenizer_for("decoder_token_ids").decode(y.reshape(len(y), -1)))

    def _tokenizer_for(self, key: str) -> Tokenizer:
        return list(self.state.tokenizers.values())[-1 if key == "decoder_token_ids" else 0]

    def _sample(self, split: str) -> Batch:
        examples = self.overview.examples[split]
        width = sum(array.size for array in examples.sample(1).x.values())
        return examples.sample(1 + _SAMPLE_VALUES // width)

    def _unknown_share(self, split: str) -> float:
        x = self._sample(split).x
        real = {key: x[key][x[mask]] for key, mask in _id_keys(x).items()}
        unknown = [ids == self._tokenizer_for(key).unknown_id for key, ids in real.items()]
        return float(sum(map(np.sum, unknown)) / max(1, sum(map(len, unknown))))


class TextRowReport(TextReport):
    """Adds the labels, the other features, and how much of the batches is padding."""

    state: TextRowState

    def details(self) -> dict[str, Any]:
        shares = {split: f"{self._padding_share(split):.1%}" for split in self.overview.examples}
        summaries = self.state.x.summaries() | self.state.y.summaries()
        return super().details() | {"padding": shares} | summaries

    def decode_labels(self, y: np.ndarray) -> np.ndarray:
        if self.state.targets:
            return super().decode_labels(y)
        names = self.state.of_labels("class_names")
        return np.array(names)[y] if names and y.ndim == 1 else y

    def draw(self, figure: Figure) -> None:
        parts, examples = self.overview.parts, self.overview.examples
        fields = self.state.for_part(parts["train"]).fields(labelled=True)
        figure.set_size_inches(10, 3.5)
        panels = figure.subplots(1, len(fields) + len(self.state.y.specs), squeeze=False)[0]
        buckets = examples["train"].buckets
        for axes, field in zip(panels, fields, strict=False):
            lengths = {s: lengths_of(parts[s], field, examples[s].ids) for s in examples}
            widths = buckets.widths[field.column] if buckets else np.array([field.max_length])
            pictures.draw_lengths(axes, field.column, lengths, widths)
        rows = as_array(examples["train"].ids)
        for name, labels in self.state.y.gather(parts["train"], rows).items():
            pictures.draw_labels(panels[-1], name, labels, self.state.of_labels("class_names"))

    def _padding_share(self, split: str, batches: int = 2000) -> float:
        """The share of padding among the text's positions, in the first batches of an epoch."""
        part = self.overview.parts[split]
        fields = self.state.for_part(part).fields(labelled=True)
        steps = self.overview.plan(split).take(0, 0, batches)
        real = sum(lengths_of(part, field, steps.ids).sum() for field in fields)
        widths = sum(steps.widths.get(f.column, np.array(f.max_length)) for f in fields)
        return float(1 - real / (steps.sizes * widths).sum())


@dataclass(frozen=True)
class SequenceReport(TextReport):
    """For targets that lie along the text: tags, masked tokens or answers. It goes by a sample.

    Attributes:
        tags: The name of each class id. Without them, `y` holds token ids.
    """

    tags: Sequence[str] = ()

    def details(self) -> dict[str, Any]:
        shares = {split: f"{self._padding_share(split):.1%}" for split in self.overview.examples}
        classes = {"tags": f"{len(self.tags):,} classes"} if self.tags else {}
        return super().details() | {"padding, in a sample": shares} | classes

    def decode(self, batch: Batch) -> Batch:
        shown = super().decode(batch._replace(y=None))
        if batch.y is None:
            return shown
        rows = [y[weights > 0] for y, weights in zip(batch.y, batch.sample_weight, strict=True)]
        if not self.tags:
            return shown._replace(y=np.array(self.state.tokenizers["text"].decode(rows)))
        return shown._replace(y=np.array([" ".join(self.tags[i] for i in row) for row in rows]))

    def draw(self, figure: Figure) -> None:
        figure.set_size_inches(10, 3.5)
        left, right = figure.subplots(1, 2)
        samples = {split: self._sample(split) for split in self.overview.examples}
        lengths = {split: batch.x["padding_mask"].sum(axis=1) for split, batch in samples.items()}
        (x, y, weights), buckets = samples["train"], self.overview.examples["train"].buckets
        widths = buckets.longest if buckets else np.array([x["token_ids"].shape[1]])
        pictures.draw_lengths(left, "Rows", lengths, widths)
        if self.tags:
            pictures.draw_labels(right, "Tags", y[weights > 0], self.tags)
        else:
            pictures.draw_frequencies(right, y[weights > 0], self.state.tokenizers["text"])

    def _padding_share(self, split: str) -> float:
        examples = self.overview.examples[split]
        width = examples.sample(1).x["token_ids"].shape[1]
        steps = self.overview.plan(split).take(0, 0, 64)
        step = 1 + len(steps.ids) * width // _SAMPLE_VALUES
        x = examples.gather(Selection(steps.ids[::step], examples.widths)).x
        widths = steps.widths.get(self.state.inputs[0].column, np.full(len(steps.sizes), width))
        return float(1 - x["padding_mask"].sum() / np.repeat(widths, steps.sizes)[::step].sum())


class StreamReport(TextReport):
    """For a language model: the tokens of each split, and how often each token comes."""

    def details(self) -> dict[str, Any]:
        return super().details() | {"tokens": self._tokens()}

    def draw(self, figure: Figure) -> None:
        figure.set_size_inches(10, 3.5)
        left, right = figure.subplots(1, 2)
        train = self.overview.examples["train"]
        length = train.sample(1).x["token_ids"].shape[1]
        if "texts" in self.overview.parts["train"]:
            lengths = {split: self._unit_lengths(split) for split in self.overview.parts}
            pictures.draw_lengths(left, "Documents", lengths, np.array([length]))
        else:
            pictures.draw_sizes(left, self._tokens())
        x, tokenizer = train.sample(1 + 500_000 // length).x, self.state.tokenizers["text"]
        pictures.draw_frequencies(right, x["token_ids"][x["padding_mask"]], tokenizer)

    def _tokens(self) -> Mapping[str, int]:
        """The size of each split, markers apart."""
        return {split: int(self._unit_lengths(split).sum()) for split in self.overview.parts}

    def _unit_lengths(self, split: str) -> np.ndarray:
        part = self.overview.parts[split]
        lengths = part["texts"].lengths if "texts" in part else part["run_lengths"]
        return pick(lengths, units_of(part, split))


def _id_keys(x: Mapping[str, Any]) -> dict[str, str]:
    """Each key of `x` that holds token ids, with the key of its mask."""
    masks = {key: key.removesuffix("token_ids") + "padding_mask" for key in x}
    return {key: mask for key, mask in masks.items() if key.endswith("token_ids") and mask in x}
