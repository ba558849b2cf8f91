"""`TaggingKind`: words cut into pieces, with each word's tag on its first piece.

The store has the pieces of each word, and the tags of each sentence. An example is a run of whole
words from one sentence, and its id is the number of its first word in the store.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from keras_datamodule.engine.arrays import Ragged, spans
from keras_datamodule.engine.plan.examples import as_array, sizes_by_source
from keras_datamodule.errors import DataError
from keras_datamodule.features.predictions import class_probabilities, likeliest
from keras_datamodule.features.token_ids import ids_from, ids_of, without_trailing
from keras_datamodule.features.tokenizer import flat
from keras_datamodule.kind import (
    Batch,
    Examples,
    Ids,
    Job,
    Json,
    Overview,
    Part,
    Request,
    Selection,
    Task,
)
from keras_datamodule.kind.frames import beside_ids
from keras_datamodule.kind.rows.kind import LoadedRows
from keras_datamodule.kind.screening import Screen
from keras_datamodule.kinds.text import scoring, tags
from keras_datamodule.kinds.text.fields import TextRowState, TokenField
from keras_datamodule.kinds.text.reading import LineRule
from keras_datamodule.kinds.text.reports import SequenceReport
from keras_datamodule.kinds.text.rows import TextRowKind
from keras_datamodule.kinds.text.tokens import count_controls, stand_in_id
from keras_datamodule.readers.chunk import Chunk
from keras_datamodule.readers.conll import read_conll
from keras_datamodule.readers.files.sources import Source
from keras_datamodule.readers.reading import Reading
from keras_datamodule.readers.spool import Spool
from keras_datamodule.readers.tables import Table, table_from


@dataclass(frozen=True)
class WordRuns:
    """Cuts stored sentences into runs of words that fit `room` pieces.

    Attributes:
        pieces: The token ids of each word.
        tags: The class ids of each sentence. Its offsets count words.
    """

    pieces: Ragged
    tags: Ragged
    room: int

    def sentences(self, firsts: np.ndarray) -> np.ndarray:
        """The sentence of each of these words."""
        return np.searchsorted(self.tags.offsets, firsts, side="right") - 1

    def stops(self, firsts: np.ndarray) -> np.ndarray:
        """The word after the run that each of `firsts` begins. A run has at least one."""
        offsets = self.pieces.offsets
        fitting = np.searchsorted(offsets, offsets[firsts] + self.room, side="right") - 1
        return fitting.clip(firsts + 1, self.tags.offsets[self.sentences(firsts) + 1])

    def firsts(self, sentences: np.ndarray) -> np.ndarray:
        """The first word of every run of these sentences, ascending."""
        firsts, ends = self.tags.offsets[sentences], self.tags.offsets[sentences + 1]
        found = [firsts[:0]]
        while (is_open := firsts < ends).any():
            found.append(firsts[is_open])
            firsts, ends = self.stops(firsts[is_open]), ends[is_open]
        return np.sort(np.concatenate(found))

    def lengths(self, firsts: np.ndarray) -> np.ndarray:
        """How many pieces each run has. Only a run of one long word can exceed `room`."""
        return self.pieces.offsets[self.stops(firsts)] - self.pieces.offsets[firsts]

    def words(self, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The words of these runs, each with its run and the place of its first piece there."""
        sizes = self.stops(firsts) - firsts
        words, runs = spans(firsts, sizes), np.repeat(np.arange(len(firsts)), sizes)
        return words, runs, self.pieces.offsets[words] - self.pieces.offsets[firsts][runs]


class TaggingState(TextRowState):
    """Adds the classes."""

    def __init__(self, learnt: Json, tokenizers: Any, inputs: Sequence[TokenField]) -> None:
        super().__init__(learnt, tokenizers, inputs)
        self.class_names = learnt["tags"]["class_names"]
        self.num_classes = learnt["tags"]["num_classes"]


@dataclass(frozen=True, kw_only=True)
class TaggingKind(TextRowKind):
    """`inputs` names the column of words, and `targets` that of tags. See `TaggingDataModule`."""

    given_names: tuple[str, ...]

    def line_rule(self, split: str, state: TextRowState | None) -> LineRule:
        return LineRule(self.inputs[0])

    def _is_conll(self, path: str) -> bool:
        return not self.line_rule("train", None).is_table(path)

    def cut_at(self, path: str) -> Any:
        return "file" if self._is_conll(path) else "row"

    def read_file(self, sources: Sequence[Source], reading: Reading, state: Any) -> Iterator[Chunk]:
        if self._is_conll(sources[0].files[0]):
            return read_conll(sources[0].files, self.texts("train"), reading)
        return super().read_file(sources, reading, state)

    def table(self, job: Job, rule: LineRule, wanted: Mapping[str, Any]) -> Table:
        files = [path for source in job.sources for path in source.files]
        if job.reads_by_hook or not (found := list(filter(self._is_conll, files))):
            return super().table(job, rule, wanted)
        if len(found) < len(files) or not all(source.files for source in job.sources):
            raise DataError(
                f"`{job.split}` holds both tables and CoNLL ({found[0]}). Give it one kind."
            )
        names = self.texts(job.split)
        chunks = (c for s in job.sources for c in read_conll(s.files, names, job.reading, s.index))
        return table_from(chunks, job.reading, others=False, **wanted)

    def given_ids(self, chunks: Spool, split: str, state: TextRowState | None) -> list[str]:
        return self.id_columns(chunks, self.inputs, state)

    def text_screens(self, chunks: Spool, split: str, state: Any) -> list[Screen]:
        screens = super().text_screens(chunks, split, state)
        if split == "predict":
            return screens
        names, count = self.given_names or None, len(self.given_names) or tags.MOST_TAGS
        if state is not None:
            names, count = state.class_names or (), state.num_classes
        screen = functools.partial(tags.screen_tags, self.inputs[0], self.targets[0], names, count)
        return [*screens, screen]

    def vocabularies(self) -> Mapping[str, Sequence[str]]:
        return {"text": self.inputs}

    def learn(self, loaded: LoadedRows, is_train: np.ndarray | None) -> Json:
        # A hold-out can take every sentence that has some tag, which needs an id all the same.
        columns = (tags.lists_of(c, self.targets[0]) for c in loaded.chunks.select(self.targets))
        learnt = super().learn(loaded, is_train)
        return learnt | {"tags": tags.learn_tags(columns, self.given_names)}

    def restore(self, learnt: Json) -> TaggingState:
        tokenizers = self.restore_tokenizers(learnt)
        return TaggingState(learnt, tokenizers, self.input_fields(tokenizers))

    def encode_tokens(self, chunk: Chunk, given: list[str], state: Any, job: Job) -> None:
        tokenizer, ledger = state.tokenizers["text"], job.reading.ledger
        lists = tags.lists_of(chunk, self.inputs[0])
        if given and tokenizer.has_pad:
            lists = tags.heads(lists, without_trailing(ids_of(lists), tokenizer.pad_id).lengths)
        words = flat(lists).cast(pl.String).fill_null("")
        if given:  # Each id is a word.
            pieces = Ragged(ids_of(lists).values, np.arange(len(words) + 1))
        else:
            pieces = tokenizer.encode_words(words)
            count_controls(pieces.values, tokenizer, ledger)
        if (is_lost := pieces.lengths == 0).any():  # BERT, for example, drops invisible signs.
            ledger.count("words with no piece, given the unknown token", is_lost.sum())
            values = np.insert(pieces.values, pieces.offsets[:-1][is_lost], stand_in_id(tokenizer))
            pieces = Ragged.from_lengths(values, pieces.lengths + is_lost)
        if job.split == "predict":
            ids = Ragged.from_lengths(np.zeros(len(words), np.int32), lists.list.len().to_numpy())
        else:
            row_tags = tags.heads(tags.lists_of(chunk, self.targets[0]), lists.list.len())
            ids = tags.tag_ids(row_tags, state.class_names)
        job.part.append({"pieces": pieces, "tags": ids})
        job.part.append_frame("words", words.to_frame("word"))

    def _runs(self, part: Part, state: TextRowState) -> tuple[WordRuns, TokenField]:
        [field] = state.for_part(part).inputs
        # Every split is cut alike: at `max_length`, or at what the token budget allows.
        longest = min(filter(None, [field.max_length, self.lengths.room("train"), 1 << 30]))
        field = replace(field, max_length=longest, keeps_end=False)
        return WordRuns(part["pieces"], part["tags"], longest - field.marker_count), field

    def examples(self, part: Part, state: TextRowState, split: str, units: Ids) -> Examples:
        (runs, field), labelled = self._runs(part, state), split != "predict"
        firsts = runs.firsts(as_array(units))
        sentences, pieces = runs.sentences(firsts), runs.lengths(firsts)
        continued = np.count_nonzero(np.diff(sentences) == 0)
        notes = {
            "empty sentences left out": len(units) - (len(firsts) - continued),
            "examples that continue a long sentence": continued,
            "words cut to their first pieces": int((pieces > runs.room).sum()),
        }

        def gather(selection: Selection) -> Batch:
            firsts, width = selection.ids, selection.widths[field.column]
            rows = runs.sentences(firsts)
            texts = ids_from(runs.pieces, runs.pieces.offsets[firsts], runs.lengths(firsts))
            x = field.gather([texts], np.arange(len(rows)), width)
            x |= state.x.gather(part, rows, selection.widths) if state.x.specs else {}
            if not labelled:
                return Batch(x)
            words, owners, places = runs.words(firsts)
            places = np.minimum(places + len(field.markers.before), width - 1)
            y = np.full((len(rows), width), -1, np.int32)
            y[owners, places] = runs.tags.values[words]
            return Batch(x, y.clip(0), state.token_weights(y >= 0, part, rows))

        lengths = {field.column: np.minimum(pieces, runs.room) + field.marker_count}
        examples = self.batched(part, state, split, firsts, lengths, gather, rows=sentences)
        sources = sizes_by_source(sentences, tuple(part.info["units"]))
        is_mixed = split == "train" and len(sources) > 1
        return replace(examples, notes=notes, sources=sources if is_mixed else None)

    def predict(self, model: Any, request: Request, state: Any) -> pl.DataFrame:
        (runs, field), count = self._runs(request.part, state), state.num_classes
        firsts, found = as_array(request.examples.ids), []
        for scores, batch_firsts in scoring.with_ids(model, request):
            _, owners, places = runs.words(batch_firsts)
            places += len(field.markers.before)
            shape: Any = getattr(scores, "shape", ())
            if shape[2:] != (count,) or shape[1] <= places.max():
                raise ValueError(
                    f"Expected the model to give a score for each of the {count} tags at every "
                    f"token: [rows, length, {count}]. Received: {shape or type(scores).__name__}"
                )
            found.append(scores[owners, places].astype(np.float32))
        scores, words = np.concatenate(found), runs.words(firsts)[0]
        sentences, (best, chances) = runs.sentences(words), likeliest(scores)
        names = pl.Series(state.class_names or range(count))
        columns = {
            "position": words - runs.tags.offsets[sentences],
            "word": request.part.frame("words")["word"][words],
            "prediction": names.gather(pl.Series(best).set(pl.Series(np.isnan(chances)), None)),
            "probability": pl.Series(chances).fill_nan(None),
        }
        if request.has_truth:
            truth = pl.Series(runs.tags.values[words])
            columns["truth"] = names.gather(truth.set(truth < 0, None))
        if request.extras.probabilities:
            by_class = zip(names, class_probabilities(None, scores).values(), strict=False)
            columns |= {f"probability_{name}": column for name, column in by_class}
        return beside_ids(scoring.row_ids(request, sentences), columns)

    def tasks(self, frame: pl.DataFrame, request: Request, state: Any) -> list[Task]:
        if state.class_names is None:  # Ids don't tell where an entity begins.
            return [Task(("classes",))]
        return [Task(("tags",), groups=(frame["position"] == 0).cum_sum().to_numpy())]

    def class_names(self, state: Any) -> Mapping[str | None, Sequence[str]]:
        return {None: state.class_names} if state.class_names else {}

    def report(self, overview: Overview, state: Any) -> SequenceReport:
        names = state.class_names or list(map(str, range(state.num_classes)))
        return SequenceReport(overview, state, self.text_specs, names)
