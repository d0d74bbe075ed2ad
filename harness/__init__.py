"""Compiles .fus programs, runs them, and compares their results with PyTorch's. See docs/testing.md."""
