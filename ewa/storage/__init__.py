"""The readers of older formats, and the checks of what the models in this package save."""
