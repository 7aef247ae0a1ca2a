"""What can be wrong with a model file."""


class ModelFileError(ValueError):
    """A file that is no model, is damaged, is newer than this program, or needs a part that was not given."""
