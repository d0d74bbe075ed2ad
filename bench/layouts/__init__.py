"""Measures layouts on a GPU, and fits the cost model to them. docs/cost-model.md says how to use both."""
