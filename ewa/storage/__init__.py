"""Saved models: atomic writes, the file format, and what each model puts in it."""
