"""Graph convolution, label propagation and node embeddings for PyTorch Geometric."""
