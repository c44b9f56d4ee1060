"""Small programs put together from random parts, each with places where it can be edited.

`<<old|new>>` marks such a place, in a file's text or in its name. Every source gives strings, and
every part defines a function from a string to a string, so any of them fit together.
"""

import io
import re
import tarfile
import textwrap

from tests.keys.native_parts import NATIVE_FUNCTIONS, write_file
from tests.keys.state_parts import STATE_FUNCTIONS

EDIT = re.compile(r"<<(.*?)\|(.*?)>>")

PRELUDE = """
import argparse, csv, dataclasses, enum, functools, importlib, json, logging, os, pathlib, tempfile
import pydantic
from tqdm import tqdm
from cachepipe import Manifest, Pipe, Source
"""

TEXTS = {
    "data/a.txt": "ant\n<<bee|bug>>\ncow\n",
    "data/b.txt": "doe\neel\n",
    "data/c.txt": "fox\ngnu\nhen\n",
}
PETS = {"pets/cat/1.txt": "tom", "pets/<<cat|dog>>/2.txt": "rex", "pets/dog/3.txt": "fido"}

# Each has the code that sets `pipe`, and the files that it needs.
SOURCES = {
    "values": ('pipe = Pipe(["ant", "<<bee|bug>>", "cow", "doe"])', {}),
    "generator": ('pipe = Pipe(f"row{n}" for n in range(<<5|6>>))', {}),
    "wrapped generator": (
        'pipe = Pipe(tqdm((f"row{n}" for n in range(<<5|6>>)), disable=True))',
        {},
    ),
    "one file": ('pipe = Pipe(["data/a.txt"]).download().read_lines(skip=<<0|1>>)', TEXTS),
    "files": (
        'pipe = Pipe(["data/a.txt", <<"data/b.txt", "data/c.txt"|"data/c.txt", "data/b.txt">>])\n'
        "pipe = pipe.download().read_lines()",
        TEXTS,
    ),
    "glob": (
        'pipe = Pipe(Source.glob("data/*.txt")).download().read_lines()',
        TEXTS | {"data/d.<<bak|txt>>": "ibis\n"},
    ),
    "label from path": (
        'pipe = Pipe(Source.glob("pets/*/*.txt")).download()\n'
        "pipe = pipe.map(lambda f: f.path.parent.name + f.read().decode(), parallel=True)",
        PETS,
    ),
    "sidecar labels": (
        'pipe = Pipe(Source.glob("data/[bc].txt")).download()\n'
        'pipe = pipe.map(lambda f: f.path.with_suffix(".label").read_text(), parallel=True)',
        {
            "data/b.txt": "doe",
            "data/c.txt": "fox",
            "data/b.label": "<<tame|wild>>",
            "data/c.label": "wild",
        },
    ),
    "archive with manifest": (
        'manifest = Manifest("wanted.txt", lambda line: line + ".txt")\n'
        'pipe = Pipe(["data.tar"]).download().extract().filter_by_manifest(manifest).read_lines()',
        TEXTS | {"wanted.txt": "data/a\ndata/<<b|c>>\n"},
    ),
    "csv dialect by name": (
        'csv.register_dialect("ours", delimiter="<<;|,>>")\n'
        'pipe = Pipe(["t.csv"]).download().read_csv(dialect="ours").map("+".join, parallel=True)',
        {"t.csv": "a;b,c\nd,e;f\n"},
    ),
}

# Each has code that defines `f_N`, and its files. N becomes a number that is unique in the program.
# The files `environment/NAME` and `flags/NAME` give the process a variable and a flag.
FUNCTIONS = {
    "constant": ('def f_N(x): return x + "<<a|b>>"', {}),
    "default": ('def f_N(x, end="<<a|b>>"): return x + end', {}),
    "global": ('TABLE_N = {"end": ["<<a|b>>"]}\ndef f_N(x): return x + TABLE_N["end"][0]', {}),
    "closure": ('f_N = (lambda end: lambda x: x + end)("<<a|b>>")', {}),
    "partial": ('f_N = functools.partial(lambda end, x: x + end, "<<a|b>>")', {}),
    "helper module": (
        "import helpers_N\ndef f_N(x): return helpers_N.mark(x)",
        {"helpers_N.py": 'END = "<<a|b>>"\ndef mark(x): return x + END * <<1|2>>'},
    ),
    "import inside": (
        "def f_N(x):\n    from helpers_N import mark\n    return mark(x)",
        {"helpers_N.py": 'def mark(x): return x + "<<a|b>>"'},
    ),
    "computed module": (
        'def f_N(x): return importlib.import_module("_".join(["plugin", "N"])).mark(x)',
        {"plugin_N.py": 'def mark(x): return x + "<<a|b>>"'},
    ),
    "computed attribute": (
        'import helpers_N\nKIND_N = "short"\n'
        'def f_N(x): return getattr(helpers_N, f"mark_{KIND_N}")(x)',
        {"helpers_N.py": 'def mark_short(x): return x + "<<a|b>>"'},
    ),
    "computed global": (
        'def mark_N_short(x): return x + "<<a|b>>"\nKIND_N = "short"\n'
        'def f_N(x): return globals()["mark_N_" + KIND_N](x)',
        {},
    ),
    "dataclass": (
        """
        @dataclasses.dataclass
        class Options_N:
            end: str = dataclasses.field(default="<<a|b>>", metadata={"times": <<1|2>>})
        def f_N(x):
            return x + Options_N().end * dataclasses.fields(Options_N)[0].metadata["times"]
        """,
        {},
    ),
    "enum": (
        """
        class Kind_N(enum.Enum):
            SHORT = <<1|2>>
        Kind_N.SHORT.end = "<<a|b>>"
        def f_N(x): return x + Kind_N.SHORT.end * Kind_N.SHORT.value
        """,
        {},
    ),
    "pydantic model": (
        """
        class Row_N(pydantic.BaseModel):
            model_config = pydantic.ConfigDict(str_to_upper=<<False|True>>)
            text: str
            end: str = pydantic.Field(default="<<a|b>>")
        def f_N(x): return "".join(Row_N(text=x + "z").model_dump().values())
        """,
        {},
    ),
    "environment": (
        'def f_N(x): return x + os.environ["END_N"]',
        {"environment/END_N": "<<a|b>>"},
    ),
    "flag": (
        """
        def f_N(x):
            parser = argparse.ArgumentParser()
            parser.add_argument("--end_N")
            return x + parser.parse_known_args()[0].end_N
        """,
        {"flags/end_N": "<<a|b>>"},
    ),
    "side file": (
        'def f_N(x):\n    with open("end_N.json") as file:\n        return x + json.load(file)',
        {"end_N.json": '"<<a|b>>"'},
    ),
    "file beside the program": (
        "HERE_N = pathlib.Path(__file__).parent\n"
        'def f_N(x): return x + (HERE_N / "end_N.txt").read_text()',
        {"end_N.txt": "<<a|b>>"},
    ),
    "lazily loaded file": (
        """
        @functools.cache
        def end_N(): return pathlib.Path("end_N.txt").read_text()
        def f_N(x): return x + end_N()
        """,
        {"end_N.txt": "<<a|b>>"},
    ),
    "listed folder": (
        'def f_N(x): return x + "".join(sorted(os.listdir("ends_N")))',
        {"ends_N/<<a|b>>": ""},
    ),
    "logger and scratch file": (
        """
        log_N = logging.getLogger("program")
        def f_N(x):
            log_N.info("marking %s", x)
            with tempfile.TemporaryDirectory() as folder:
                pathlib.Path(folder, "row").write_text(x + "<<a|b>>")
                return pathlib.Path(folder, "row").read_text()
        """,
        {},
    ),
}
FUNCTIONS |= NATIVE_FUNCTIONS | STATE_FUNCTIONS

# P becomes the value of `parallel`.
STAGES = [
    "pipe = pipe.map(f_N, parallel=P)",
    "pipe = pipe.map(lambda xs: [f_N(x) for x in xs], batch_size=2, parallel=P)",
    "pipe = pipe.flat_map(lambda x: [x, f_N(x)], parallel=P)",
    "pipe = pipe.filter(lambda x: sum(f_N(x).encode()) % 3, parallel=P)",
    'pipe = pipe.zip(pipe.map(f_N, parallel=P)).map("/".join)',
    "pipe = pipe.concat(pipe.map(f_N, parallel=P))",
    'pipe = Pipe(cache(pipe.map(f_N, parallel=P), "parent_N"))',
    'pipe = Pipe(view(cache(pipe, "parent_N"), f_N))',
]

PARTS = [*SOURCES, *FUNCTIONS]


def random_program(rng, part, *, must_be_parallel=False):
    """Return a program's files, before and after one edit to `part`, which is one of `PARTS`."""
    source = part if part in SOURCES else rng.choice(list(SOURCES))
    functions = rng.sample(list(FUNCTIONS), rng.randint(1, 2))
    if part in FUNCTIONS and part not in functions:
        functions.insert(rng.randint(0, len(functions)), part)
    is_all_parallel = must_be_parallel or rng.random() < 0.5  # or few pipes would have shards

    pieces = {source: {"main.py": SOURCES[source][0], **SOURCES[source][1]}}
    for number, name in enumerate(functions):
        code, files = FUNCTIONS[name]
        stage = rng.choice(STAGES).replace("=P", f"={is_all_parallel or rng.random() < 0.5}")
        files = {"main.py": f"{textwrap.dedent(code)}\n{stage}", **files}
        pieces[name] = {_numbered(k, number): _numbered(v, number) for k, v in files.items()}

    places = sum(len(EDIT.findall(text)) for pair in pieces[part].items() for text in pair)
    return _joined(pieces, part, None), _joined(pieces, part, rng.randrange(places))


def _numbered(text, number):
    return re.sub(r'(?<=[_"])N(?![A-Za-z])', str(number), text)


def _joined(pieces, part, edited):
    """Return the files of all pieces, with the new text at place number `edited` of `part`."""
    program = {"main.py": PRELUDE}
    for name, files in pieces.items():
        is_edited = (name == part and place == edited for place in range(100))

        def choose(match, is_edited=is_edited):
            return match[2 if next(is_edited) else 1]

        for path, text in files.items():
            path, text = EDIT.sub(choose, path), EDIT.sub(choose, text)
            program[path] = program[path] + text + "\n" if path == "main.py" else text
    return program


def write(folder, files, before):
    """Change the folder from holding `before` to holding `files`. Other files are not touched."""
    for path in before.keys() - files.keys():
        (folder / path).unlink()
    changed = [path for path in files if before.get(path) != files[path]]
    for path in changed:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        write_file(folder / path, files[path])
    if any(path.startswith("data/") for path in changed):
        with tarfile.open(folder / "data.tar", "w") as archive:
            for path in sorted(path for path in files if path.startswith("data/")):
                info = tarfile.TarInfo(path)
                info.size = len(data := files[path].encode())
                archive.addfile(info, io.BytesIO(data))
