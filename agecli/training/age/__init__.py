"""Training of the bundled age network: a fine-tuned SigLIP 2 teacher, distilled into a small CNN.

`__main__` and the modules that it imports use relative imports and no other part of agecli, so that
a copy of this directory runs on a GPU machine with only PyTorch, Transformers, NumPy and OpenCV.
"""
