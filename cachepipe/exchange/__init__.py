"""Handing a view's rows to other libraries, and writing them to files.

`batches` gives any view as record batches of one schema. All the other modules start from those.
"""
