"""Biologically inspired features (Guo, Mu, Fu and Huang, CVPR 2009)."""

IMAGE_SIZE = 60
ORIENTATION_COUNT = 8
CELL_STRIDES = range(3, 11)  # one for each band of two filter sizes
FEATURE_COUNT = ORIENTATION_COUNT * sum((IMAGE_SIZE // stride - 1) ** 2 for stride in CELL_STRIDES)
