"""Text to continue: a running text cut into windows, or documents packed into rows."""

from typing import Any, Literal, Unpack

from keras_datamodule import checks
from keras_datamodule.features.text import check_room
from keras_datamodule.kind import Kind
from keras_datamodule.kinds.text.module import TextModule, TextOptions
from keras_datamodule.kinds.text.streams import StreamKind
from keras_datamodule.module.held import held_by


class LanguageModelDataModule(TextModule):
    """Text whose next tokens are the targets.

    `x` is `{"token_ids", "padding_mask"}`, both `[B, sequence_length]`. `y` is each place's next
    token, with weights of 1 for real tokens and 0 for padding; or one next token, `[B]`.

    The files are one running text, with line ends as tokens, and `eval_size` and `test_size` hold
    out its end, counted in tokens. In prediction, each line or row is a prompt.

    Args:
        train: Text files, a dict of strings, or tables (known by a suffix such as .csv or .jsonl).
        sequence_length: The tokens in a window.
        stride: The tokens from one window's start to the next's. By default, the one that makes
            every token a target once.
        target_mode: "sequence", or "next" for the one token after the window.
        lead: The label offset: this many tokens are skipped between an input and its target.
        pack: Whether each line or row is a document instead. Documents are laid end to end with
            start and end tokens, and `x` gains `"segment_ids"` (from 1 in each row, 0 for padding)
            and `"positions"` (from 0 in each segment). Whole documents are held out, at random.
        segment_ids: With False, packed rows have neither "segment_ids" nor "positions", for a
            model that takes neither, such as KerasHub's GPT-2.
        text: The column of text, if not "text". Giving it makes any file a table.
        **options: The shared arguments, except `bucket_width` and `bucket_boundaries`.

    Example:
        >>> data = kdm.LanguageModelDataModule({"text": ["to be or not to be"]}, sequence_length=3)
        >>> x, y, weights = next(data.train_dataset().as_numpy_iterator())
        >>> sorted(zip(data.decode(x["token_ids"]), data.decode(y)))[-1]
        ('to be or', 'be or not')
    """

    def __init__(
        self,
        train: Any = None,
        *,
        sequence_length: int,
        stride: int | None = None,
        target_mode: Literal["sequence", "next"] = "sequence",
        lead: int = 0,
        pack: bool = False,
        segment_ids: bool = True,
        text: str | None = None,
        **options: Unpack[TextOptions],
    ) -> None:
        super().__init__(train, **options)
        self.sequence_length = checks.integer("sequence_length", sequence_length)
        self.target_mode = checks.choice("target_mode", target_mode, ("sequence", "next"))
        default_stride = 1 if target_mode == "next" else self.sequence_length
        self.stride = checks.optional_integer("stride", stride) or default_stride
        self.lead = checks.integer("lead", lead, 0)
        self.pack = checks.flag("pack", pack)
        settings = held_by(self).settings
        settings["has_segments"] = checks.flag("segment_ids", segment_ids) and pack
        settings["text"] = checks.column("text", text)
        lengths, max_length = settings["lengths"], settings["text_specs"]["text"].max_length
        lengths.rows_for(self.sequence_length, "sequence_length")
        if pack and (target_mode == "next" or self.stride != default_stride or lead):
            raise ValueError('`pack` can\'t go with `stride`, `lead` or target_mode="next".')
        if lengths.sets_buckets:
            raise ValueError(
                "Windows have one length: leave out `bucket_width`, `bucket_boundaries`."
            )
        if not pack and max_length:
            raise ValueError("`max_length` needs pack=True. A window's is `sequence_length`.")
        if lengths.too_long == "drop" and not max_length:
            raise ValueError('too_long="drop" needs `max_length` to say what is too long.')
        check_room(max_length, 1)

    def make_kind(self) -> Kind:
        return StreamKind(
            sequence_length=self.sequence_length,
            stride=self.stride,
            target_mode=self.target_mode,
            lead=self.lead,
            pack=self.pack,
            **held_by(self).settings,
        )
