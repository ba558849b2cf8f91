"""Time series: windows to forecast from, and labelled windows.

`module.py` and `kind.py` are the forecasting side, and the `window_*.py` files add what labelled
windows need. Both take a source through the same steps:

1. `sources.py` reads it as a table with a row for each series and step.
2. `arrangement.py` sorts those rows into a `Timeline`, and `splits.py` cuts each series by time.
3. `preparation.py` learns a `SeriesState` from train, and stores filled and scaled values.
4. `panel.py` opens what was stored and gathers batches. `windows.py` says which windows exist.

The `graph*.py` files restate the encoding in TensorFlow ops, for `kdm.export`.
"""
