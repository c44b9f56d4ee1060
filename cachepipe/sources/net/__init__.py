"""Fetching bytes over HTTP, from object stores and from the Hub."""
