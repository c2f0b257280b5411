"""Infrastructure: parallel map, hashing, files, ONNX sessions and SIMD."""
