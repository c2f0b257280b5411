"""Predictions from images and video."""
