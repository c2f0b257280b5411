"""Arrays in, arrays out: face detection, landmarks, alignment, quality and near-duplicates."""
