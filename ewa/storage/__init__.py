"""Saved models, as plain states in an archive. Nothing here imports a model class: each model makes its own state."""
