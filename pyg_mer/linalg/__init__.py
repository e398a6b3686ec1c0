"""Iterative linear algebra on operators."""
