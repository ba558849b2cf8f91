"""Reads files and data in memory into chunks of typed columns.

A table takes three steps, which `tables.read_table` runs: `formats` picks a reader for each file,
the reader yields `Piece`s of raw cells, and `types` gives each column one type. A "fault" is a bad
row: `Ledger.fault` raises its error or, under `on_error="skip"`, counts it as skipped.
"""
