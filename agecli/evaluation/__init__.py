"""Evaluation protocols, and scores as numbers."""
