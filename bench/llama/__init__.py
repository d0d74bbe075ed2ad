"""Races examples/llama against torch.compile."""
