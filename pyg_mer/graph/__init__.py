"""What the methods derive from a graph: its undirected form, components, smoothing and kNN."""
