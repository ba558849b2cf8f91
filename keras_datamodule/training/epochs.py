"""The training dataset of `kdm.fit`, which is told at each epoch where to start."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_datamodule.engine.tfdata.feed import Counter
from keras_datamodule.module.base import DataModule


class Epochs(keras.callbacks.Callback):
    """Points the dataset at each epoch as it begins, so that no peek or `initial_epoch` shifts it.

    Attributes:
        dataset: What to train on.
        steps: The steps of an epoch, if known.
        can_seek: Whether an epoch can start at a step. An overridden hook's can't.
    """

    def __init__(self, data: DataModule, steps_per_epoch: int | None) -> None:
        super().__init__()
        self._data, self._custom_steps = data, steps_per_epoch
        self._epoch, self._start, self._count = Counter(), Counter(), Counter()
        self._resumed_at = (0, 0)
        self.can_seek = data._obstacle_to_seeking() is None
        if self.can_seek:
            feed = data._feed("train")
            self.dataset = data._tail("train").addressed(
                feed, self._epoch, self._start, self._count
            )
            self._pass_steps = feed.steps
        else:
            self.dataset = data.train_dataset()
            known = int(self.dataset.cardinality())
            self._pass_steps = known if known >= 0 else data.steps_per_epoch
        self._count.set(-1)
        if steps_per_epoch and self.can_seek:
            self.count_steps()
        self.steps = steps_per_epoch or self._pass_steps

    def count_steps(self) -> int:
        """Finds the length of a stream that can't tell it, by reading it once."""
        if self._pass_steps is None:
            self._pass_steps = int(self.dataset.reduce(np.int64(0), lambda steps, _: steps + 1))
        self.steps = self._custom_steps or self._pass_steps
        return self.steps

    def resume_at(self, epoch: int, step: int) -> None:
        """Makes that epoch begin at `step`."""
        self._resumed_at = (epoch, step)

    def first_step(self, epoch: int) -> int:
        """The step at which an epoch begins."""
        return self._resumed_at[1] if epoch == self._resumed_at[0] else 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        start = self.first_step(epoch)
        if not self.can_seek:
            self._data._epochs.set(epoch)
            return
        if self._custom_steps and self._pass_steps:  # Such an epoch is a stretch of the passes.
            self._count.set(self._custom_steps - start)
            epoch, start = divmod(epoch * self._custom_steps + start, self._pass_steps)
        self._epoch.set(epoch)
        self._start.set(start)


def with_length(dataset: Any, steps: int | None) -> Any:
    """Tells Keras the length of an epoch, without asserting it: a resumed one is shorter.

    Left unknown, the length would be taken from that first, short epoch, and cap all later ones.
    """
    if steps is None:
        return dataset
    if isinstance(dataset, tf.data.Dataset):
        dataset.cardinality = lambda: tf.constant(steps, tf.int64)
    else:
        dataset._cardinality = steps  # A distributed dataset has no public way.
    return dataset
