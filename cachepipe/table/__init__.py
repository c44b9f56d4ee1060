"""Rows, views, batches and sampling over Arrow."""
