"""Linear algebra: iterative methods, and dense products and systems."""
