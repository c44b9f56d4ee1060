"""Parts of programs whose files Python never opens, or may do without. See `program_parts`."""

import contextlib
import importlib.util
import json
import sqlite3
import subprocess
import sys
import wave

import pyarrow as pa
import pyarrow.parquet as pq

_BY_LIBRARY = {
    "cv2": {
        "image": (
            'import cv2\ndef f_N(x): return x + chr(cv2.imread(f"images_N/{0}.pgm").max())',
            {"images_N/0.pgm": "P5 1 1 255 <<a|b>>"},
        ),
        "optional image": (
            'import cv2\ndef f_N(x): return x + "ab"[cv2.imread("mask_N.pgm") is None]',
            {"mask_N.<<pgm|bak>>": "P5 1 1 255 a"},
        ),
    },
    "soundfile": {
        "sound": (
            """
            import soundfile
            read_N = functools.partial(soundfile.read, dtype="int16")
            def f_N(x): return x + chr(next(map(read_N, ["sound_N.wav"]))[0][0])
            """,
            {"sound_N.wav": "<<a|b>>"},
        ),
    },
    "tokenizers": {
        "tokenizer": (
            """
            import tokenizers
            @functools.cache
            def load_N(): return tokenizers.Tokenizer.from_file("tokenizer_N.vocab")
            def f_N(x): return x + max(json.loads(load_N().to_str())["model"]["vocab"])
            """,
            {"tokenizer_N.vocab": "<<a|b>>"},
        ),
    },
    "pyarrow": {
        "folder of Parquet files": (
            """
            import pyarrow.parquet as pq
            def f_N(x):
                table = pq.ParquetDataset("tables_N").read(use_threads=False)
                return x + "".join(table["text"].to_pylist())
            """,
            {"tables_N/0.parquet": "<<a|b>>", "tables_N/<<_|>>1.parquet": "a"},
        ),
        "captured handle": (
            """
            import pyarrow.dataset
            table_N = pyarrow.dataset.dataset("table_N.csv", format="csv")
            def f_N(x): return x + table_N.to_table()["text"][0].as_py()
            """,
            {"table_N.csv": "text\n<<a|b>>\n"},
        ),
    },
    "sqlite3": {
        "database's log": (
            """
            import sqlite3
            def f_N(x):
                database = sqlite3.connect("file:ends_N.db?mode=ro", uri=True)
                return x + database.execute("select text from t").fetchall()[-1][0]
            """,
            {"ends_N.db": "<<a|b>>"},
        ),
    },
    "os": {
        "child process": (
            "import subprocess\n"
            'def f_N(x): return x + subprocess.check_output(["cat", "end_N.txt"], text=True)',
            {"end_N.txt": "<<a|b>>"},
        ),
        "tested path": (
            'def f_N(x): return x + "ab"[os.path.exists("marks_N/new")]',
            {"marks_N/<<old|new>>": ""},
        ),
        "optional file": (
            """
            def f_N(x):
                try: return x + pathlib.Path("fix_N.txt").read_text()
                except FileNotFoundError: return x + "b"
            """,
            {"fix_N.<<txt|bak>>": "a"},
        ),
    },
}
LIBRARIES = [name for name in _BY_LIBRARY if importlib.util.find_spec(name)]
NATIVE_FUNCTIONS = {name: part for each in LIBRARIES for name, part in _BY_LIBRARY[each].items()}


def write_file(path, text):
    """Write `text` in the format that the file's name asks for."""
    if path.suffix == ".parquet":
        with open(path, "wb") as file:
            pq.write_table(pa.table({"text": [text]}), file)
    elif path.suffix == ".wav":
        with wave.open(str(path), "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes(text.encode("utf-16-le"))
    elif path.suffix == ".vocab":
        model = {"type": "WordLevel", "vocab": {"?": 0, text: 1}, "unk_token": "?"}
        path.write_text(json.dumps({"version": "1.0", "added_tokens": [], "model": model}))
    elif path.suffix == ".db":
        _add_to_log(path, text)
    else:
        path.write_text(text)


def _add_to_log(path, text):
    """A writer that exits without closing leaves its commit in the log alone."""
    if not path.exists():
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript("pragma journal_mode=wal; create table t (text)")
    program = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1], isolation_level=None);"
        "db.execute('insert into t values (?)', sys.argv[2:]); os._exit(0)"
    )
    subprocess.run([sys.executable, "-S", "-c", program, path, text], check=True)
