"""The stated limits. Input past one is refused before any long work."""

MAX_PIXELS = 250_000_000
MAX_IMAGE_BYTES = 1_000_000_000
MAX_TABLE_BYTES = 200_000_000
MAX_TABLE_ROWS = 2_000_000
MAX_TABLE_COLUMNS = 500
MAX_FEATURE_COLUMNS = 20_000
MAX_FEATURE_VALUE = 1e12
MAX_AGE = 120
# Bands of true age, for calibration and for reports: each name with its upper edge.
AGE_BANDS = {"0-12": 12.5, "13-19": 19.5, "20-39": 39.5, "40-59": 59.5, "60+": 1000.0}
MAX_DIMS = 2_000
MAX_HIDDEN = 5_000
MAX_EPOCHS = 100_000
MAX_FOLDS = 500
MAX_MODEL_BYTES = 1_000_000_000
MIN_TRAINING_ROWS = 10
