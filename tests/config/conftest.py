import pytest


@pytest.fixture
def config_of(tmp_path):
    """Write an entry called "own" whose sources are `files`, and return the config's path."""

    def write(keys, files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        sources = ", ".join(f'"{name}" = "{name}"' for name in files)
        path = tmp_path / "own.toml"
        path.write_text(f'[[datasets]]\nname = "own"\nsources = {{ {sources} }}\n{keys}\n', "utf-8")
        return path

    return write
