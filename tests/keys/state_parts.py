"""Parts for `program_parts` whose rows depend on the process, or on what an earlier build left."""

from importlib.util import find_spec

STATE_FUNCTIONS = {
    "loader that was called early": (
        """
        @functools.cache
        def early_N(): return pathlib.Path("early_N.txt").read_text()
        early_N()
        def f_N(x): return x + early_N()
        """,
        {"early_N.txt": "<<a|b>>"},
    ),
    "variable that data names": (
        """
        def f_N(x): return x + os.path.expandvars(pathlib.Path("place_N.txt").read_text())
        """,
        {"place_N.txt": "$PLACE_N", "environment/PLACE_N": "<<a|b>>"},
    ),
    "time zone": (
        """
        import time
        os.environ["TZ"] = "<<UTC|JST-9>>"
        time.tzset()
        def f_N(x): return x + str(time.localtime(0).tm_hour)
        """,
        {},
    ),
    "module under a library's name": (
        """
        import importlib.util
        spec_N = importlib.util.spec_from_file_location("tokenize", "steps_N/tokenize.py")
        spec_N.loader.exec_module(step_N := importlib.util.module_from_spec(spec_N))
        f_N = step_N.mark
        """,
        {"steps_N/tokenize.py": 'def mark(x): return x + "<<a|b>>"'},
    ),
    "global seed": (
        """
        import random
        random.seed(<<1|2>>)
        drawn_N = [*cache(Pipe([0]).map(lambda _: random.random()), "drawn_N"), random.random()]
        def f_N(x): return x + str(drawn_N)
        """,
        {},
    ),
    "vocabulary that a build grew": (
        """
        ids_N = {}
        numbers_N = Pipe(["<<a|b>>", "c"]).map(lambda word: ids_N.setdefault(word, len(ids_N)))
        list(cache(numbers_N, "numbers_N"))
        def f_N(x): return x + "".join(ids_N)
        """,
        {},
    ),
    "field of a config": (
        """
        args_N = argparse.Namespace(run=os.getpid(), data={"end": "<<a|b>>", "run": os.getpid()})
        def f_N(x): return x + args_N.data["end"]
        """,
        {},
    ),
}

if find_spec("msgspec"):
    STATE_FUNCTIONS["msgspec struct"] = (
        """
        import msgspec
        class Struct_N(msgspec.Struct):
            end: str = "<<a|b>>"
        def f_N(x): return x + Struct_N().end
        """,
        {},
    )
