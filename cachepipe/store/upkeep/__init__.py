"""Listing what a cache holds, finding damage, and giving back room."""
