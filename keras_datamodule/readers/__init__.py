"""Reads files and data in memory into chunks of typed columns.

A table takes three steps, which `tables.read_table` runs: `formats` picks a reader for each file,
the reader yields `RawChunk`s of cells, and `types` gives each column one type. A "fault" is a bad
row: `Ledger.fault` raises its error or, under `on_error="skip"`, counts it as skipped.

    files/       Finds, unpacks and decodes files. Every format starts here.
    delimited/   CSV and its relatives.
    sheets/      Finds the header and the footer, in a CSV or a workbook, and reads workbooks.
    memory/      Arrays, frames, dicts and datasets.
    tfrecord/    TFRecord files of Examples, and of ranking lists.
    types/       Gives columns their types, and settles their decimal marks.
    dates/       Reads a column of times, once its table has been read.

The other formats have a file each, such as `parquet.py` and `libsvm.py`.
"""
