"""Reusing what stages that keep no state made of an item, after a kill or a change of the input.

A *run* is some such stages in a row, a *unit* is one item or batch that enters it, and a *result*
is all that it made of a unit. `op` looks units up and puts their results in order, `journal` saves
new results by the clock, and `shelf` finds those of earlier builds. When a pass ends, the results
that its rows give back exactly are kept only as an index into those rows.
"""
