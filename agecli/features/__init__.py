"""Feature extractors; `base.FeatureExtractor` is their protocol."""
