import pytest

from cachepipe import CachepipeError, load

OWN = '[[datasets]]\nname = "x"\nformat = "lines"\n'
CSV = OWN.replace("lines", "csv")
SOURCES = '[datasets.sources]\n"a.txt" = "a.txt"\n'
BUILT_IN = '[[datasets]]\nname = "CNNDM"\n'


@pytest.mark.parametrize(
    ("text", "key", "said"),
    [
        ("", "datasets", "[[datasets]]"),
        ('[datasets]\nname = "x"', "datasets", "double brackets"),
        ('[[dataset]]\nname = "x"', "dataset", "Did you mean 'datasets'?"),
        (OWN + "strict = True", "not valid TOML", "line 4"),
        (OWN, "datasets[0].sources", "needed"),
        (OWN + 'url = "a"', "datasets[0].url", "[datasets.sources]"),
        (OWN.replace("format", "fromat") + SOURCES, "datasets[0].fromat", "mean 'format'?"),
        (OWN.replace("lines", "json") + SOURCES, "datasets[0].format", "mean 'jsonl'?"),
        (OWN.replace('"x"', '"a/b"') + SOURCES, "datasets[0].name", "not a name"),
        (OWN + 'skip = "1"\n' + SOURCES, "datasets[0].skip", "without quotes"),
        (OWN + "skip = true\n" + SOURCES, "datasets[0].skip", "whole number"),
        (OWN + 'encoding = "utf9"\n' + SOURCES, "datasets[0].encoding", "mean 'utf-8'?"),
        (OWN + 'delimiter = ";"\n' + SOURCES, "datasets[0].delimiter", "takes only"),
        (OWN + SOURCES + "skip = 1", "datasets[0].sources.skip", "Move it up"),
        (OWN + SOURCES + 'encoding = "cp1252"', "datasets[0].sources.encoding", "Move it up"),
        (OWN + SOURCES + 'b.txt = "b"', "datasets[0].sources.b.txt", "needs quotes"),
        (OWN + SOURCES + '"b/c" = "b"', 'datasets[0].sources."b/c"', "no folder"),
        (OWN + SOURCES + 'b = "C:\\new"', "datasets[0].sources.b.url", "single quotes"),
        (OWN + SOURCES + 'b = {url="b", sha256="0"}', "datasets[0].sources.b.sha256", "'digest'"),
        (OWN + SOURCES + 'b = {url="b", digest="0"}', "datasets[0].sources.b.digest", "64 hex"),
        (OWN + 'splits = ["a"]\n' + SOURCES, "datasets[0].splits", "[datasets.splits.train]"),
        (OWN + "splits = {a={}, b={}}\n" + SOURCES, "datasets[0].splits.b", "same rows"),
        (OWN + 'splits.a.member = "*"\n' + SOURCES, "datasets[0].splits.a.member", "'members'"),
        (OWN + "splits.a.skip = 1\n" + SOURCES, "datasets[0].splits.a.skip", "move this one up"),
        (OWN + 'splits.a.sources = "a"\n' + SOURCES, "datasets[0].splits.a.sources", "a.txt"),
        (OWN + 'manifest = "a.text"\n' + SOURCES, "datasets[0].manifest", "mean 'a.txt'?"),
        ((OWN + SOURCES) * 2, "datasets[1].name", "Rename one"),
        (CSV + SOURCES, "datasets[0].columns", "header = true"),
        (CSV + 'columns = {a="itn"}\n' + SOURCES, "datasets[0].columns.a", "mean 'int'?"),
        (CSV + 'columns = ["a", "a"]\n' + SOURCES, "datasets[0].columns", "distinct"),
        (CSV + 'delimeter = ";"\n' + SOURCES, "datasets[0].delimeter", "mean 'delimiter'?"),
        (CSV + "delimiter = '\\t'\n" + SOURCES, "datasets[0].delimiter", "double quotes"),
        (CSV + 'header = true\ndelimiter = "\\""\n' + SOURCES, "datasets[0].delimiter", "differ"),
        (BUILT_IN + 'split = "val"', "datasets[0].split", "mean 'splits'?"),
        (BUILT_IN + 'splits = ["valid"]', "datasets[0].splits", "mean 'val'?"),
        (BUILT_IN + "splits = []", "datasets[0].splits", "at least one"),
        (BUILT_IN + 'style = "x"', "datasets[0].style", "`args`"),
        (BUILT_IN + 'args.stlye = "x"', "datasets[0].args", "mean 'style'?"),
        (BUILT_IN + 'args.root = "x"', "datasets[0].args", "not set here"),
        (BUILT_IN + 'args.style = "hugging"', "datasets[0].args", "mean 'huggingface'?"),
        (BUILT_IN + 'sources."cnn.tgz" = "x"', "datasets[0].sources", "mean 'cnn_stories.tgz'?"),
        ('[[datasets]]\nname = "x"\n' + SOURCES, "datasets[0].name", "needs a `format`"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_remedy(tmp_path, text, key, said):
    config = tmp_path / "data.toml"
    config.write_text(text)
    with pytest.raises(CachepipeError) as raised:
        load("CNNDM" if "CNNDM" in text else "x", config=config)
    assert str(raised.value).startswith(f"{config}: {key}: ") and said in str(raised.value)


def test_a_value_is_not_echoed_since_it_may_be_a_secret(tmp_path):
    config = tmp_path / "data.toml"
    config.write_text(OWN + SOURCES + 'b = { url = "b", headers = "Bearer hunter2" }')
    with pytest.raises(ValueError, match="headers: expected a table") as raised:
        load("x", config=config)
    assert "hunter2" not in str(raised.value)


def test_a_config_as_notepad_saves_it(tmp_path):
    config = tmp_path / "data.toml"
    config.write_text(BUILT_IN, "utf-8-sig", newline="\r\n")
    assert len(load("CNNDM", config=config)) == 3
    config.write_text(BUILT_IN, "utf-16")
    with pytest.raises(CachepipeError, match="must be UTF-8"):
        load("CNNDM", config=config)
