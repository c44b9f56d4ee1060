#!/usr/bin/env python3
"""Tokenize CNN/DailyMail once, then train a tiny summarizer for a few steps on padded batches.

Needs `pip install 'cachepipe[torch]' tokenizers`. Without --sample, the first run downloads
the whole dataset. Later runs read the token ids straight from the cache.
"""

import argparse
import itertools
import os
from pathlib import Path

import tokenizers
import torch
from torch import nn

from cachepipe import Dataset, Pipe
from cachepipe.datasets import CNNDM
from cachepipe.torch import loader

ARTICLE_TOKENS, ABSTRACT_TOKENS = 512, 64
IS_VERSION_0 = tokenizers.__version__.startswith("0.")


def load_tokenizer(name: str) -> tokenizers.Tokenizer:
    if Path(name).is_file():
        return tokenizers.Tokenizer.from_file(name)
    offline = os.environ.get("CACHEPIPE_OFFLINE") == "1"
    if IS_VERSION_0:
        if offline:
            os.environ["HF_HUB_OFFLINE"] = "1"
        return tokenizers.Tokenizer.from_pretrained(name)
    return tokenizers.Tokenizer.from_pretrained(name, local_files_only=offline)


def tokenized(stories: Dataset, tokenizer: tokenizers.Tokenizer, name: str) -> Dataset:
    return (
        Pipe(stories)
        .tokenize(tokenizer, "article", into="article", max_length=ARTICLE_TOKENS)
        .tokenize(tokenizer, "abstract", into="abstract", max_length=ABSTRACT_TOKENS)
        .cache(name)
    )


class Summarizer(nn.Module):
    """A GRU that starts from the mean of the article's embeddings."""

    def __init__(self, vocabulary: int, width: int = 64) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.decode = nn.GRU(width, width, batch_first=True)
        self.predict = nn.Linear(width, vocabulary)

    def forward(self, batch: dict) -> torch.Tensor:
        article, in_article = batch["article"].padded()
        abstract, in_abstract = batch["abstract"].padded()
        total = (self.embed(article) * in_article[..., None]).sum(1)
        gist = total / in_article.sum(1, keepdim=True).clamp(min=1)
        before = torch.cat([gist[:, None], self.embed(abstract[:, :-1])], dim=1)
        states, _ = self.decode(before, gist[None])
        logits = self.predict(states[in_abstract])
        return nn.functional.cross_entropy(logits, abstract[in_abstract])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="google-t5/t5-small", help="a Hub name or a file")
    parser.add_argument("--split", default="train", choices=["train", "val", "test"])
    parser.add_argument("--sample", action="store_true", help="use a few invented stories")
    parser.add_argument("--root", help="the cache's folder")
    parser.add_argument("--steps", type=int, default=10)
    args = parser.parse_args(argv)

    tokenizer = load_tokenizer(args.tokenizer)
    stories = CNNDM(root=args.root, split=args.split, sample=args.sample)
    dataset = tokenized(stories, tokenizer, f"CNNDM-tokens/{args.split}")
    outcome = "hit" if dataset.is_warm() else "built"
    print(f"{args.split}: {len(dataset):,} rows of token ids, {outcome}")

    torch.manual_seed(0)
    model = Summarizer((tokenizer if IS_VERSION_0 else tokenizer.compile()).get_vocab_size())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    epochs = itertools.repeat(loader(dataset, 8, shuffle=True), args.steps)
    for step, batch in enumerate(itertools.islice(itertools.chain(*epochs), args.steps), 1):
        loss = model(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
