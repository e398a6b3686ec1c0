"""The low-rank embedding: its linear, non-linear and attribute-free forms."""
