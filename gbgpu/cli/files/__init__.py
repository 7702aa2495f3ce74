"""Data files as batches of typed rows. Importing any module here loads Arrow."""
