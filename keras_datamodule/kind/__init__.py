"""The protocol that every kind of data follows, and what kinds share."""

# ruff: noqa: F401

from keras_datamodule.engine.arrays import Batch, Ragged
from keras_datamodule.engine.plan.examples import Examples, Ids, Selection
from keras_datamodule.engine.plan.split import HoldOut
from keras_datamodule.engine.store.columns import Part
from keras_datamodule.kind.job import Job
from keras_datamodule.kind.protocol import Json, Kind
from keras_datamodule.kind.report import Overview, Report
from keras_datamodule.kind.request import Request
from keras_datamodule.kind.tasks import Task
