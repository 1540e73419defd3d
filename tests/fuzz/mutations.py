"""Changes that keep JSON well formed, which changing bytes at random rarely does."""

import re

_TOKEN = re.compile(rb'(?<=")[^"\\,:{}\[\]\n]+(?=\\*")|-?\d+|true|false|null|\[\]|\{\}')
_ODD = (
    *(b"0", b"1", b"2", b"-1", b"-2", b"99", b"9223372036854775808", b"1e308", b"0.5"),
    *(b"null", b"true", b"[]", b"{}", b'""', b"", b"nan", b"sNaN", b"$", b"_next_step"),
    *(b"Europe", b"zone.tab", b"x" * 300, b"\\u0000", b"\\ud800", b"0001-01-01T00:00+23:59"),
)


def mutate(data, random):
    """Replace one token with another or with an odd one, or copy or drop a line."""
    tokens, lines = list(_TOKEN.finditer(data)), data.split(b"\n")
    if not tokens or (len(lines) > 1 and random.random() < 0.3):
        place = random.randrange(len(lines))
        lines[place : place + 1] = random.choice([[], [lines[place], random.choice(lines)]])
        return b"\n".join(lines)
    old = random.choice(tokens)
    new = random.choice(_ODD) if random.random() < 0.6 else random.choice(tokens)[0]
    return data[: old.start()] + new + data[old.end() :]
