"""The callback that saves a run as it goes, and when it is asked to stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras

from keras_datamodule.compat.patches import is_stopping
from keras_datamodule.prepare.identity import REVISION
from keras_datamodule.training import checkpoints, state
from keras_datamodule.training.checkpoints import Checkpoint
from keras_datamodule.training.distribution import Placement
from keras_datamodule.training.epochs import Epochs

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass(frozen=True)
class Run:
    """What a `Checkpointer` looks after."""

    folder: str
    every: int | None
    identity: dict[str, Any]
    epochs: Epochs
    placement: Placement
    callbacks: state.Callbacks
    resumed: Checkpoint | None


class Checkpointer(keras.callbacks.Callback):
    """Stands last among the callbacks, so that it saves what the others have just done."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run
        self._epoch = self._step = self._first_step = 0
        self._total = 0  # Steps since the run began, for `every`.
        self._signal: int | None = None
        self._handlers: dict[int, Any] = {}

    def on_train_begin(self, logs: Any = None) -> None:
        if (resumed := self._run.resumed) is not None:
            state.restore(self.model, self._run.callbacks, resumed, self._run.epochs.dataset)
            self._total = resumed.state["steps"]

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch
        self._step = self._first_step = self._run.epochs.first_step(epoch)
        if self._first_step and self._run.resumed is not None:
            state.restore_metrics(self.model, self._run.resumed)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        run = self._run
        before, step = self._total, self._first_step + batch + 1
        step = min(step, run.epochs.steps or step)  # `steps_per_execution` counts past the end.
        self._total, self._step = before + step - self._step, step
        if step == run.epochs.steps:
            return  # The epoch's own checkpoint follows, with its validation.
        is_due = run.every is not None and self._total // run.every > before // run.every
        if run.epochs.can_seek and (is_due or self._signal or is_stopping(self)):
            # Reading a metric takes all workers, and a signal may have reached only this one.
            self._save(self._epoch, step, with_metrics=is_due or run.placement.shard.count == 1)
        self._obey_signal()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        is_cut_short = self.model.stop_training and self._step < (self._run.epochs.steps or 0)
        if not is_cut_short:
            self._save(epoch + 1, 0, with_metrics=False)
        self._obey_signal()

    def _save(self, epoch: int, step: int, with_metrics: bool) -> None:
        run = self._run
        json, arrays = state.capture(self.model, run.callbacks, with_metrics)
        if run.placement.is_chief:
            json |= {"identity": run.identity, "revision": REVISION, "steps": self._total}
            checkpoints.write(run.folder, Checkpoint(epoch, step, json, arrays))

    @contextlib.contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Holds Ctrl-C and SIGTERM back until the step is saved. A second one acts at once."""
        if threading.current_thread() is threading.main_thread():
            heeded = [n for n in _SIGNALS if signal.getsignal(n) not in (None, signal.SIG_IGN)]
            self._handlers = {number: signal.signal(number, self._note_signal) for number in heeded}
        try:
            yield
            self._obey_signal()
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)

    def _note_signal(self, number: int, frame: Any) -> None:
        is_second, self._signal = self._signal is not None, number
        if is_second:
            self._obey_signal()

    def _obey_signal(self) -> None:
        if (number := self._signal) is None:
            return
        self._signal = None
        if not callable(handler := self._handlers[number]):
            raise SystemExit(128 + number)
        handler(number, None)
