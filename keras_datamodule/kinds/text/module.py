"""The arguments that all text modules take: tokenizers, and the options about length."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

from keras_datamodule import checks
from keras_datamodule.features.text import Text
from keras_datamodule.features.tokenizer import Tokenizer
from keras_datamodule.kind.lengths import Lengths
from keras_datamodule.kinds.text.tokens import TokenOptions
from keras_datamodule.module.core import Core
from keras_datamodule.module.held import held_by
from keras_datamodule.module.tabular import TableModule, TableModuleOptions


class TextOptions(TableModuleOptions, total=False):
    """The keywords that every text module takes. `TextModule` describes those added here."""

    tokenizer: Any
    vocabulary: Any
    vocab_size: int | Mapping[str, int | None] | None
    min_count: int | Mapping[str, int]
    lowercase: bool | Mapping[str, bool]
    max_length: int | Sequence[int | None] | Mapping[str, int | None] | None
    too_long: Literal["truncate", "drop"]
    truncate: Literal["end", "start"]
    end_token: str | int | None
    pad_token: str | int | None
    split_special_tokens: bool
    batch_tokens: int | None
    bucket_width: int | None
    bucket_boundaries: Sequence[int] | None
    batch_multiple: int


class TextModule(TableModule):
    """The base of the text modules. Text is tokenised once, and stored as ids without padding.

    Args:
        train: As for `DataModule`.
        tokenizer: One to learn from train: "word", "whitespace", "char", "bpe" or "unigram". Or a
            ready one: a vocabulary file, a sentencepiece model, a `tokenizer.json`, a model's
            folder, "hf://NAME". A column of integers holds token ids, and needs no tokenizer.
        vocabulary: A file or a list of tokens, for "word", "whitespace" or "char" to use as it is.
        vocab_size: The most ids to learn, the four special ones included. By default there is no
            cap for words, and 8,000 for subwords.
        min_count: Rarer words or characters are unknown.
        lowercase: Whether to lower-case the text first.
        max_length: The most positions of an example, markers included. Truncation keeps the
            markers.
        too_long: "drop" leaves longer examples out of training. Other splits always truncate.
        truncate: Which side of a long text is cut off: its "end" or its "start".
        end_token: The token, or the id, that ends a target, a packed document or an answer, if not
            the tokenizer's own.
        pad_token: The token, or the id, to pad with. By default the tokenizer's, or else its end
            token.
        split_special_tokens: Whether "[SEP]" written in a text is text. If not, it is that token.
        batch_tokens: Replaces the batch size, in every split, with a bound on rows times the longer
            side's padded width. With shards, fillers can add a row a device to a training batch,
            unless `drop_remainder=True`.
        bucket_width: Batches lengths from 1 to this together, then up to twice this, and so on.
        bucket_boundaries: Or the greatest length of each bucket; longer examples share a last one.
        batch_multiple: Makes the rows of every training batch a multiple of this, with fillers of
            weight 0 or, under `drop_remainder`, by leaving out less than one multiple a bucket.
        **options: The shared arguments.
    """

    def __init__(
        self,
        train: Any = None,
        *,
        tokenizer: Any = "word",
        vocabulary: Any = None,
        vocab_size: int | Mapping[str, int | None] | None = None,
        min_count: int | Mapping[str, int] = 1,
        lowercase: bool | Mapping[str, bool] = False,
        max_length: int | Sequence[int | None] | Mapping[str, int | None] | None = None,
        too_long: Literal["truncate", "drop"] = "truncate",
        truncate: Literal["end", "start"] = "end",
        end_token: str | int | None = None,
        pad_token: str | int | None = None,
        split_special_tokens: bool = False,
        batch_tokens: int | None = None,
        bucket_width: int | None = None,
        bucket_boundaries: Sequence[int] | None = None,
        batch_multiple: int = 1,
        **options: Unpack[TableModuleOptions],
    ) -> None:
        super().__init__(train, **options)
        arguments = {
            "tokenizer": tokenizer,
            "vocabulary": vocabulary,
            "vocab_size": vocab_size,
            "min_count": min_count,
            "lowercase": lowercase,
            "max_length": max_length,
        }
        sides = held_by(self).settings.pop("sides", ("text",))  # Each has a tokenizer and length.
        if isinstance(max_length, list | tuple) and len(max_length) == len(sides):
            arguments["max_length"] = dict(zip(sides, max_length, strict=True))
        held_by(self).settings |= {
            "text_specs": {side: Text(**_for_side(arguments, side, sides)) for side in sides},
            "tokens": TokenOptions(truncate, end_token, pad_token, split_special_tokens),
            "lengths": Lengths(
                batch_tokens, bucket_width, bucket_boundaries, too_long, batch_multiple
            ),
        }
        if batch_tokens is None and self.batch_size % batch_multiple:
            what = f"a multiple of batch_multiple={batch_multiple}"
            raise ValueError(checks.expected("batch_size", what, self.batch_size))
        if batch_tokens is not None and self.eval_batch_size is not None:
            raise ValueError(
                "Pass `batch_tokens` or `eval_batch_size`: the budget covers eval too."
            )

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer, with its `vocabulary` and its special ids."""
        return Core(self).state().tokenizers["text"]

    @property
    def vocab_size(self) -> int:
        """One more than the largest id: the size of an embedding table."""
        return max(tokenizer.vocab_size for tokenizer in Core(self).state().tokenizers.values())

    def encode(self, text: str | Sequence[str]) -> Any:
        """Returns a text's ids as a list, or one such list for each of several texts."""
        return self.tokenizer.encode(text)

    def decode(self, ids: Any) -> Any:
        """Returns the text of some ids, or of each row of a batch, without padding and markers."""
        return self.tokenizer.decode(ids)


def _for_side(arguments: Mapping[str, Any], side: str, sides: Sequence[str]) -> dict[str, Any]:
    """Picks one side's value from each argument that is a dict by side.

    For "source": {"a": 1, "b": {"source": 2}, "c": {"target": 3}} -> {"a": 1, "b": 2}.
    """
    values = {}
    for name, value in arguments.items():
        if not isinstance(value, Mapping):
            values[name] = value
        elif not set(value) <= set(sides):
            what = f"one value, or a dict with keys among {', '.join(map(repr, sides))}"
            raise ValueError(checks.expected(name, what, value))
        elif side in value:
            values[name] = value[side]
    return values
