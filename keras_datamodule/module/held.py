"""What a module holds beside its arguments, where no attribute of a subclass can overwrite it."""

from dataclasses import dataclass, field
from typing import Any

from keras_datamodule.engine.plan.steps import Shard
from keras_datamodule.engine.tfdata.class_weights import ClassWeights
from keras_datamodule.engine.tfdata.feed import Counter
from keras_datamodule.kind import HoldOut, Kind
from keras_datamodule.prepare.learnt import Learnt
from keras_datamodule.prepare.recipe import Prepared
from keras_datamodule.readers.reading import TableOptions

KEY = "held by keras_datamodule"  # In `vars(module)`. With its spaces, it is nobody's attribute.


@dataclass
class Held:
    """A module's own state.

    Attributes:
        calls: The arguments of each constructor, outermost first.
        settings: Checked arguments that a base class's constructor passes on to the kind.
        saved_inputs: The spec of `x`, if `kdm.load` brought it.
        changed: The attributes that the user's hooks changed while preparing.
    """

    calls: list[dict[str, Any]] = field(default_factory=list)
    sources: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    table_options: TableOptions = field(default_factory=TableOptions)
    sizes: HoldOut = field(default_factory=HoldOut)
    shard: Shard = field(default_factory=Shard)
    epochs: Counter = field(default_factory=Counter)
    kind: Kind | None = None
    learnt: Learnt | None = None
    prepared: Prepared | None = None
    is_preparing: bool = False
    saved_inputs: Any = None
    class_weights: ClassWeights | None = None
    changed: set[str] = field(default_factory=set)

    def __getstate__(self) -> dict[str, Any]:
        # A hook takes its module along to a worker, and a counter in TensorFlow can't go.
        return vars(self) | {"epochs": Counter()}


def held_by(module: Any) -> Held:
    """The state of a module, which begins with its outermost constructor."""
    if KEY not in vars(module):
        vars(module)[KEY] = Held()
    return vars(module)[KEY]
