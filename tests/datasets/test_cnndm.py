from cachepipe.datasets import CNNDM


def test_huggingface_style_breaks_highlights_and_drops_empty_stories(tmp_path):
    plain = list(CNNDM(tmp_path, "train", sample=True))
    styled = list(CNNDM(tmp_path, "train", style="huggingface", sample=True))
    assert (len(plain), len(styled)) == (24, 23)
    assert [(article, abstract.split(" .\n")) for article, abstract in styled] == [
        (article, abstract.split(" . ")) for article, abstract in plain if article
    ]
