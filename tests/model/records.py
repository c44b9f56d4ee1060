"""Random records, which files of every format are written from.

Each file has a style: its columns, and one or two kinds of value for each. So most differences
show only between two files, or in one late row.
"""

WORDS = ["rain", "sun", "Sun", "a b", "", " x ", "é", "雨", "🌧", 'say "hi"', "a,b", "\\n", "007"]
WORDS += ["null", "1.5", "2024-01-31", "\u2028", "a\tb", "two\nlines"]


def word(rng):
    return rng.choice(WORDS)


def small(rng):
    return rng.randrange(6)


def fraction(rng):
    return rng.choice([2.5, 0.1, 3.0, -0.0, 1e-7, 1e20])


def nothing(rng):
    return None


def list_of(kind):
    return lambda rng: [kind(rng) for _ in range(rng.randrange(4))]


def dict_of(**kinds):
    return lambda rng: {name: kind(rng) for name, kind in kinds.items()}


def one_of(*values):
    return lambda rng: rng.choice(values)


def any_json(rng, depth=2):
    if depth == 0 or rng.random() < 0.4:
        odd = one_of(True, False, 2**53 + 1, 2**70, float("inf"), {}, [])
        return rng.choice([word, small, fraction, nothing, odd])(rng)
    items = [any_json(rng, depth - 1) for _ in range(rng.randrange(4))]
    return items if rng.random() < 0.4 else dict(zip(rng.sample("abc", 3), items, strict=False))


# The kinds of value that each optional column may have.
COLUMNS = {
    "score": [small, small, fraction, nothing],
    "flag": [one_of(True, False), nothing],
    "weights": [list_of(small), list_of(fraction), nothing],
    "grid": [list_of(list_of(small)), list_of(list_of(fraction))],
    "label": [small] * 6 + [word],
    "meta": [
        dict_of(a=small, b=word),
        dict_of(b=word, a=small),
        dict_of(a=fraction, b=word),
        dict_of(a=nothing, b=word),
        dict_of(a=one_of(True, False), b=word),
        dict_of(a=small),
        dict_of(a=list_of(small), b=dict_of(c=small)),
        dict_of(a=list_of(fraction), b=dict_of(c=small, d=word)),
        nothing,
    ],
    "turns": [
        list_of(dict_of(role=word, args=dict_of(n=small))),
        list_of(dict_of(role=word, args=dict_of(n=fraction))),
        list_of(dict_of(role=word, args=dict_of(city=word))),
        list_of(dict_of(role=word)),
    ],
    "extra": [dict_of(value=any_json), lambda rng: {word(rng): small(rng)}, dict_of()] * 2 + [word],
}


def draw_records(rng, count, columns, *, is_regular=False):
    """Return dicts with `id`, `text`, `ids` and some of `columns`. Regular ones lack no key."""
    chosen = [name for name in columns if rng.random() < 0.85]
    if rng.random() < 0.2:
        rng.shuffle(chosen)
    kinds = 1 if is_regular else rng.choice([1, 1, 1, 2])
    style = {name: rng.sample(COLUMNS[name], kinds) for name in chosen}
    gaps = rng.choice([0, 0, 0.2])

    first, records = rng.randrange(40), []
    for number in range(first, first + count):
        record = {"id": number, "text": f"{word(rng)} {word(rng)}", "ids": list_of(small)(rng)}
        for name, kinds in style.items():
            if rng.random() >= gaps:
                record[name] = rng.choice(kinds)(rng)
            elif is_regular or rng.random() < 0.5:
                record[name] = None
        records.append(record)

    if records and columns and not is_regular and rng.random() < 0.3:
        name = rng.choice(columns)
        records[-1][name] = rng.choice(COLUMNS[name])(rng)
    return records
