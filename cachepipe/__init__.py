"""Machine-learning datasets from a URL to a training loop."""
