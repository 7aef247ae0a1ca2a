"""The sizes past which a table or an estimator's input is refused, each checked before the memory is asked for."""

MAX_BYTES = 2 * 1024**3
MAX_COLUMNS = 20_000
MAX_LEVELS = 1000
MAX_CLASSES = 50  # each has a model of its own
MAX_FEATURES = 2000
MAX_CELLS = 250_000_000
LARGEST_VALUE = 1e150  # beyond it, squares overflow
