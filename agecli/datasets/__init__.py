"""Readers of label tables, file names, landmarks and imported features."""
