"""A module or package for each method; `base.Method` is their protocol."""
