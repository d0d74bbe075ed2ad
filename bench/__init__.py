"""Times fusec's kernels and their peers on a GPU. See docs/testing.md."""
