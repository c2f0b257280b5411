"""Learning on arrays: reductions, methods, calibration, and the pipeline that joins them."""
