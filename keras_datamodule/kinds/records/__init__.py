"""Records: TFRecord files, tables and files of scalars, one example in each row."""
