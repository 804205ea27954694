"""CUDA memory that needs no framework."""
