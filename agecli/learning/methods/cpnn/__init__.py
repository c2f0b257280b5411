"""The conditional probability neural network."""
