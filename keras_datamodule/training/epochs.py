"""The training dataset of `kdm.fit`, which is told at each epoch where to start."""

from typing import Any

import keras
import numpy as np

from keras_datamodule.engine.tfdata.feed import Counter
from keras_datamodule.module.core import Core


class Epochs(keras.callbacks.Callback):
    """Points the dataset at each epoch as it begins, so that no peek or `initial_epoch` shifts it.

    Attributes:
        dataset: What to train on.
        steps: The steps of an epoch, if known.
        can_seek: Whether an epoch can start at a step. An overridden hook's can't.
    """

    def __init__(self, core: Core, steps_per_epoch: int | None) -> None:
        super().__init__()
        self._core, self._custom_steps = core, steps_per_epoch
        self._epoch, self._start, self._count = Counter(), Counter(), Counter()
        self._resumed_at = (0, 0)
        self.can_seek = core.obstacle_to_seeking() is None
        if self.can_seek:
            feed = core.feed("train")
            self.dataset = core.tail("train").addressed(feed, self._epoch, self._start, self._count)
            self._pass_steps = feed.steps
        else:
            self.dataset = core.dataset("train")
            known = int(self.dataset.cardinality())
            self._pass_steps = known if known >= 0 else core.module.steps_per_epoch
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
            self._core.held.epochs.set(epoch)
            return
        if self._custom_steps and self._pass_steps:
            # With `steps_per_epoch`, an epoch starts where the last one ended, within the data.
            self._count.set(self._custom_steps - start)
            epoch, start = divmod(epoch * self._custom_steps + start, self._pass_steps)
        self._epoch.set(epoch)
        self._start.set(start)
