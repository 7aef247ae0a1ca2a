"""The sizes past which a table or an estimator's input is refused, before the memory is asked for."""

MAX_BYTES = 2 * 1024**3
MAX_COLUMNS = 20_000
MAX_LEVELS = 1000
MAX_CLASSES = 50  # each has a model of its own
MAX_FEATURES = 2000
MAX_CELLS = 250_000_000
MAX_SHEET_ROWS = 2**20  # as in Excel
MAX_STREAMED_PART_ELEMENTS = 8_000_000  # a full sheet with seven distinct texts in each row; each keeps about 100 bytes
MAX_WHOLE_PART_ELEMENTS = 1_000_000  # Excel's 65,490 styles take half as many; each becomes up to 1 kB of objects
LARGEST_VALUE = 1e150  # beyond it, squares overflow
