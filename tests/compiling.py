"""What several tests pass to the compiler, and read from its files."""

import json


def bind(**sizes):
    return [word for name, value in sizes.items() for word in ("--bind", f"{name}={value}")]


def first_variant(source):
    return json.loads(source.with_suffix(".json").read_text())["fusions"][0]["variants"][0]
