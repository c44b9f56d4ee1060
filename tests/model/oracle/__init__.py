"""What the manual says that cachepipe gives, worked out on Python lists.

Nothing here imports cachepipe, NumPy or Arrow, or parses a file: it is told what was written.
"""
