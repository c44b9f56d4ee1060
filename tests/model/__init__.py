"""The model test: random programs and histories, held to a plain Python oracle.

A run writes random source files and a random `program.py`, and then takes steps. Each step changes
something and uses the cache in some way. After it, the program is run twice, by cachepipe and by
the oracle, and every dataset must have the same rows. Only the public API and the command line are
used, so the test holds whatever happens to the code behind them.

    To add             Add an entry to          And teach the oracle in
    a kind of value    records.COLUMNS          oracle/values.py
    a file format      files.FORMATS            oracle/pipe.py
    an archive         files.PACKINGS
    a stage            programs.STAGES          oracle/pipe.py
    a view             programs.VIEWS           oracle/dataset.py
    a way to read      reading.READS
    an action          changes.py or uses.py

`scripts/model_test.py` runs more seeds for longer, and replays one that failed.
"""
