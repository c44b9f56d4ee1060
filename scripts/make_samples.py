#!/usr/bin/env python3
"""Write the invented files behind `sample=True`, in each dataset's real layout, and pin them.

The contents are always the same. Compressed bytes can differ between builds of zlib, and a new
digest is a new cache key, so run this only to change a sample. Then run compare_torchtext.py.
"""

import csv
import gzip
import hashlib
import io
import json
import lzma
import shutil
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, permutations
from pathlib import Path

DATASETS = Path(__file__).resolve().parent.parent / "cachepipe" / "datasets"
ROWS = {"train": 24}
OTHER_ROWS = 8

WHO = ["The ferry", "A beekeeper", "Our café", "A tram", "One heron", "The town's choir", "A kite"]
DID = ["circled", "ignored", "reached", "sketched", "outlasted"]
WHAT = ["the pier", 'the "new" mill', "a wet, green field", "the £4 fair", "two barns", "a pond"]
WHEN = ["today", "twice", "again", "late", "once", "too", "well", "now", "early", "often", "first"]

Files = dict[str, bytes]


class Writer:
    """Invents sentences, different ones for each seed."""

    def __init__(self, *seed: str) -> None:
        self._numbers = count(hashlib.sha256(" ".join(seed).encode()).digest()[0])

    def sentence(self, end: str = ".") -> str:
        n = next(self._numbers)
        return " ".join(words[n % len(words)] for words in (WHO, DID, WHAT, WHEN)) + end

    def tokens(self) -> str:
        return self.sentence(" .").replace('"', "").replace(",", " ,").lower()


def rows_of(split: str) -> range:
    return range(ROWS.get(split, OTHER_ROWS))


def lines(texts: Iterable[str]) -> bytes:
    return "".join(text + "\n" for text in texts).encode()


def tsv(rows: Iterable[Sequence[object]], header: str = "") -> bytes:
    return lines("\t".join(map(str, row)) for row in [*([header.split()] if header else []), *rows])


def quoted(rows: Iterable[Sequence[object]], delimiter: str = ",") -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(
        rows
    )
    return text.getvalue().encode()


def gz(data: bytes) -> bytes:
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", mtime=0) as file:
        file.write(data)
    return packed.getvalue()


def tgz(members: Files) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return gz(packed.getvalue())


def zipped(members: Files) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def labelled_csv(folder: str, split: str, classes: int, fields: int) -> bytes:
    write = Writer(folder, split)
    ends = [".", "!", ".\\nMore later.", ' "', ""]
    return quoted(
        [n % classes + 1, *(write.sentence(ends[(n + field) % 5]) for field in range(fields))]
        for n in rows_of(split)
    )


def classification() -> Iterator[tuple[str, Files]]:
    splits = ("train", "test")
    yield "AG_NEWS", {f"{split}.csv": labelled_csv("ag", split, 4, 2) for split in splits}
    for name, folder, suffix, classes, fields in [
        ("AmazonReviewFull", "amazon_review_full_csv", "tar.gz", 5, 2),
        ("AmazonReviewPolarity", "amazon_review_polarity_csv", "tgz", 2, 2),
        ("DBpedia", "dbpedia_csv", "tgz", 14, 2),
        ("SogouNews", "sogou_news_csv", "tgz", 5, 2),
        ("YahooAnswers", "yahoo_answers_csv", "tgz", 10, 3),
        ("YelpReviewFull", "yelp_review_full_csv", "tgz", 5, 1),
        ("YelpReviewPolarity", "yelp_review_polarity_csv", "tgz", 2, 1),
    ]:
        members = {f"{folder}/{s}.csv": labelled_csv(folder, s, classes, fields) for s in splits}
        yield name, {f"{folder}.{suffix}": tgz({**members, f"{folder}/readme.txt": b"Invented.\n"})}

    write = Writer("imdb")
    reviews = {"aclImdb/README": b"Invented.\n", "aclImdb/train/urls_neg.txt": b"none\n"}
    for folder in "test/neg", "test/pos", "train/neg", "train/pos", "train/unsup":
        for n in rows_of(folder.partition("/")[0])[::-2]:
            review = f"{write.sentence()}<br /><br />{write.sentence(chr(0x85))} {write.sentence()}"
            reviews[f"aclImdb/{folder}/{n}_{3 if 'neg' in folder else 8}.txt"] = review.encode()
    yield "IMDB", {"aclImdb_v1.tar.gz": tgz(reviews)}


def cnndm() -> Iterator[tuple[str, Files]]:
    files: Files = {}
    urls: dict[str, list[str]] = {"train": [], "val": [], "test": []}
    for publisher in "cnn", "dailymail":
        write, stories = Writer(publisher), {}
        for split, listed in urls.items():
            for n in rows_of(split)[::2]:
                listed.append(f"http://{publisher}.example/{split}/{n}")
                body = [write.sentence(end) for end in (".", "", "\u201d", "\xa0 ", "?")]
                if (publisher, split, n) == ("cnn", "train", 4):
                    body = []  # as in 114 of the real stories
                story = "\n\n@highlight\n\n".join(
                    ["\n\n".join(body), *map(write.sentence, ["", ""])]
                )
                name = hashlib.sha1(listed[-1].encode()).hexdigest()
                stories[f"./{publisher}/stories/{name}.story"] = story.encode()
        files[f"{publisher}_stories.tgz"] = tgz(dict(sorted(stories.items())))
    yield "CNNDM", files | {f"all_{split}.txt": lines(listed) for split, listed in urls.items()}


def glue() -> Iterator[tuple[str, Files]]:
    write = Writer("glue")
    splits = ("train", "dev", "test")

    def pair(n: int) -> list[str]:
        return [('"Look," we said. ' if n % 5 == 1 else "") + write.sentence(), write.sentence()]

    cola = {
        f"cola_public/{kind}/{stem}.tsv": tsv(
            ["xx01", n % 2, "" if n % 2 else "*", pair(n)[0]] for n in rows_of(stem[-5:])
        )
        for kind in ("tokenized", "raw")
        for stem in ("in_domain_train", "in_domain_dev", "out_of_domain_dev")
    }
    yield "CoLA", {"cola_public_1.1.zip": zipped(cola)}

    verdicts = ["entailment", "neutral", "contradiction", "-"]
    mnli = {
        f"multinli_1.0/multinli_1.0_{split}.txt": tsv(
            ([verdicts[n % 4], *["( )"] * 4, *pair(n), n, n, "fiction"] for n in rows_of(split)),
            "gold_label sentence1_binary_parse sentence2_binary_parse sentence1_parse "
            "sentence2_parse sentence1 sentence2 promptID pairID genre",
        )
        for split in ("train", "dev_matched", "dev_mismatched")
    }
    yield "MNLI", {"multinli_1.0.zip": zipped(mnli)}

    header = ["\ufeffQuality", "#1 ID", "#2 ID", "#1 String", "#2 String"]
    mrpc = {
        f"msr_paraphrase_{s}.txt": tsv([header, *([n % 2, n, n + 1, *pair(n)] for n in rows_of(s))])
        for s in ("train", "test")
    }
    yield "MRPC", mrpc

    for name, archive, texts, labels in [
        ("QNLI", "QNLIv2.zip", "question sentence", ["entailment", "not_entailment"]),
        ("RTE", "RTE.zip", "sentence1 sentence2", ["not_entailment", "entailment"]),
        ("WNLI", "WNLI.zip", "sentence1 sentence2", ["0", "1"]),
    ]:
        members = {
            f"{name}/{split}.tsv": tsv(
                ([n, *pair(n), labels[n % 2]] for n in rows_of(split)), f"index {texts} label"
            )
            for split in ("train", "dev")
        }
        test = tsv(([n, *pair(n)] for n in rows_of("test")), f"index {texts}")
        yield name, {archive: zipped({**members, f"{name}/test.tsv": test})}

    questions = [
        [n, n, n + 1, write.sentence("?"), write.sentence("?\r\n" if n == 3 else "?"), n % 2]
        for n in rows_of("train")
    ]
    qqp = tsv([], "id qid1 qid2 question1 question2 is_duplicate") + quoted(questions, "\t")
    yield "QQP", {"quora_duplicate_questions.tsv": qqp}

    sst = {
        f"SST-2/{s}.tsv": tsv(([write.tokens() + " ", n % 2] for n in rows_of(s)), "sentence label")
        for s in ("train", "dev")
    }
    test = tsv(([n, write.tokens()] for n in rows_of("test")), "index sentence")
    yield "SST2", {"SST-2.zip": zipped({**sst, "SST-2/test.tsv": test})}

    sts = {
        f"stsbenchmark/sts-{split}.csv": tsv(
            ["main-news", "made-up", 2012, f"{n:04}", f"{n / 5:.3f}", *pair(n), *["x"] * (n // 7)]
            for n in rows_of(split)
        )
        for split in splits
    }
    yield "STSB", {"Stsbenchmark.tar.gz": tgz(sts)}


def corpora() -> Iterator[tuple[str, Files]]:
    write = Writer("corpora")
    splits = ("train", "valid", "test")
    documents = lines(write.sentence() if n % 4 < 3 else "" for n in rows_of("train"))
    yield "CC100", {"en.txt.xz": lzma.compress(documents, preset=0)}
    pages = lines(f"  <text>{write.sentence()}</text>" for _ in rows_of("train"))
    yield "EnWik9", {"enwik9.zip": zipped({"enwik9": b"<mediawiki>\n\n" + pages + b"  <text>Cut"})}
    ptb = {f"ptb.{s}.txt": lines(f" {write.tokens()} " for _ in rows_of(s)) for s in splits}
    yield "PennTreebank", ptb
    for size in 2, 103:
        members = {
            f"wikitext-{size}/wiki.{split}.tokens": lines(
                [" ", " = Piers = ", " ", f" {write.tokens()} <unk> "][n % 4]
                for n in rows_of(split)
            )
            for split in splits
        }
        yield f"WikiText{size}", {f"wikitext-{size}-v1.zip": zipped(members)}


def tagged(split: str, separator: str, *tagsets: str) -> bytes:
    write, text = Writer(split, separator), []
    for _ in rows_of(split):
        for n, word in enumerate(write.tokens().split()):
            text.append(separator.join([word, *(tags.split()[n % 3] for tags in tagsets)]))
        text.append("")
    return lines(text)


def tagging() -> Iterator[tuple[str, Files]]:
    chunks = {s: tagged(s, " ", "DT NN VBD", "B-NP I-NP B-VP") for s in ("train", "test")}
    yield "CoNLL2000Chunking", {f"{split}.txt.gz": gz(data) for split, data in chunks.items()}
    members = {
        f"en-ud-v2/en-ud-tag.v2.{split}.txt": tagged(split, "\t", "DET NOUN VERB", "DT NN VBD")[:-1]
        for split in ("dev", "test", "train")
    }
    yield "UDPOS", {"en-ud-v2.zip": zipped(members)}


def squad() -> Iterator[tuple[str, Files]]:
    for name, version in ("SQuAD1", "1.1"), ("SQuAD2", "2.0"):
        write, files = Writer(name), {}
        for split in "train", "dev":
            paragraphs = []
            for _ in rows_of(split)[::2]:
                context = f"{write.sentence()} {write.sentence()}"
                spans = [{"text": w, "answer_start": context.index(w)} for w in DID if w in context]
                answers = [spans, [] if name == "SQuAD2" else spans[:1]]
                qas = [{"question": write.sentence("?"), "answers": each} for each in answers]
                paragraphs.append({"context": context, "qas": qas})
            document = {"version": version, "data": [{"title": "Piers", "paragraphs": paragraphs}]}
            files[f"{split}-v{version}.json"] = json.dumps(document).encode()
        yield name, files


def said_in(language: str, split: str, *seed: str) -> list[str]:
    write = Writer(split, *seed)
    return [f"({language}) {write.sentence()}" for _ in rows_of(split)]


def talks(folder: str, year: int, pair: Sequence[str], sets: Iterable[str]) -> Files:
    members: Files = {}
    for language in pair:
        suffix = f"{'-'.join(pair)}.{language}"
        tags = ["<url>http://talks.example/1</url>", "<talkid>1</talkid>", "<title>Piers</title>"]
        body = [f" {line} " for line in said_in(language, "train", *pair)]
        if year == 17:
            tags, body = ['<doc docid="1">', *tags], [*body, "</doc>"]
        members[f"{folder}/train.tags.{suffix}"] = lines([*tags, *body])
        for name in sets:
            said = enumerate(said_in(language, name, *pair), 1)
            members[f"{folder}/IWSLT{year}.TED.{name}.{suffix}.xml"] = lines(
                [
                    '<?xml version="1.0" encoding="UTF-8"?>',
                    f'<mteval><srcset setid="{name}"><doc docid="1">',
                    "<title>Piers</title>",
                    *(f'<seg id="{n}"> {text} &amp; so on </seg>' for n, text in said),
                    "</doc></srcset></mteval>",
                ]
            )
    return members


def translation() -> Iterator[tuple[str, Files]]:
    def captions(stem: str, *last: str) -> Files:
        return {f"{stem}.{to}": lines([*said_in(to, stem), *last]) for to in ("de", "en")}

    # As in the real files: a blank last line in two splits, and macOS's litter in the third.
    test = {"./._test.de": b"\0\5\26\7\xff"} | {f"./{n}": d for n, d in captions("test").items()}
    multi30k = {
        "training.tar.gz": tgz(captions("train", "")),
        "validation.tar.gz": tgz(captions("val", "")),
        "mmt16_task1_test.tar.gz": tgz(test),
    }
    yield "Multi30k", multi30k

    inner: Files = {}
    for other in "ar", "cs", "de", "fr":
        sets = ["dev2010", *(f"tst{year}" for year in range(2010, 2014 if other == "cs" else 2015))]
        for pair in permutations((other, "en")):
            name = "-".join(pair)
            inner[f"2016-01/texts/{'/'.join(pair)}/{name}.tgz"] = tgz(talks(name, 16, pair, sets))
    yield "IWSLT2016", {"2016-01.tgz": tgz(inner)}

    folder, members = "DeEnItNlRo-DeEnItNlRo", {}
    for pair in permutations(("de", "en", "it", "nl", "ro"), 2):
        members |= talks(folder, 17, pair, ["dev2010", "tst2010"])
    path = f"2017-01-trnmted/texts/DeEnItNlRo/DeEnItNlRo/{folder}.tgz"
    yield "IWSLT2017", {"2017-01-trnmted.tgz": tgz({path: tgz(members)})}


def main() -> None:
    shutil.rmtree(DATASETS / "samples", ignore_errors=True)
    pins = [
        '"""Written by scripts/make_samples.py."""',
        "",
        "# ruff: noqa: E501",
        "SAMPLE_DIGESTS = {",
    ]
    for family in classification, cnndm, corpora, glue, squad, tagging, translation:
        for dataset, files in family():
            folder = DATASETS / "samples" / dataset
            folder.mkdir(parents=True)
            pins.append(f'    "{dataset}": {{')
            for name, data in files.items():
                (folder / name).write_bytes(data)
                pins.append(f'        "{name}": "sha256:{hashlib.sha256(data).hexdigest()}",')
            pins.append("    },")
    (DATASETS / "samples" / ".gitattributes").write_text("* -text\n")  # line ends are pinned too
    (DATASETS / "sample_digests.py").write_bytes(lines([*pins, "}"]))


if __name__ == "__main__":
    main()
