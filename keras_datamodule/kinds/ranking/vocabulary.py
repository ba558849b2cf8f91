"""One vocabulary for several features, so that a query's word and a document's have one id."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from keras_datamodule.errors import quote, suggest
from keras_datamodule.features.categorical import Categorical
from keras_datamodule.features.feature_set import Pass, spec_state
from keras_datamodule.features.spec import Encoder, Spec
from keras_datamodule.features.text import Text

Side = tuple[Mapping[str, Spec], Pass]  # The specs of documents or of queries, and their rows.


def learn_shared(wanted: bool | Sequence[str], sides: Sequence[Side]) -> dict[str, Encoder]:
    """The encoders of the features that `shared_vocabulary` stands for.

    A query's words count once, however many documents it has.
    """
    if not wanted:
        return {}
    specs = _members(wanted, {name: spec for own, _ in sides for name, spec in own.items()})
    first = next(iter(specs))
    chunks = (
        chunk.with_frame(chunk.frame.rename({name: first}))
        for own, rows in sides
        for name in own
        if name in specs
        for chunk in rows([name])
    )
    learnt = specs[first].fit(first, chunks).state()
    return {name: spec.restore(name, learnt) for name, spec in specs.items()}


def _members(wanted: bool | Sequence[str], specs: Mapping[str, Spec]) -> dict[str, Spec]:
    texts = [name for name, spec in specs.items() if isinstance(spec, Text)]
    names = texts if isinstance(wanted, bool) else list(dict.fromkeys(wanted))
    for name in names:
        if not isinstance(specs.get(name), Text | Categorical):
            hint = "" if name in specs else suggest(name, list(specs))
            raise ValueError(
                f"`shared_vocabulary` names {quote(name)}, which is no kdm.Text or kdm.Categorical "
                f"of `features` or `context`.{hint}"
            )
    if len(names) < 2:
        raise ValueError(
            f"`shared_vocabulary` needs two features or more, and has {names}. Give each text "
            "kdm.Text() in `features` or `context`, or list the names of those that share."
        )
    first = _settings(specs[names[0]])
    for name in names[1:]:
        own = _settings(specs[name])
        if key := next((key for key in own if own[key] != first[key]), None):
            raise ValueError(
                f"{quote(names[0])} and {quote(name)} can't share a vocabulary, as their {key} "
                f"differs: {first[key]!r:.60} and {own[key]!r:.60}. Make the specs agree, or list "
                "only those that do in `shared_vocabulary`."
            )
    return {name: specs[name] for name in names}


def _settings(spec: Spec) -> dict[str, Any]:
    """What decides a spec's vocabulary, starting with its kind."""
    if isinstance(spec, Categorical):  # The default "" only allows a record to lack the feature.
        spec = dataclasses.replace(spec, default=spec.default or None)
    return {k: value for k, value in spec_state(spec).items() if k not in ("max_length", "shape")}
