"""`fusec simplify` gives each line of simplify.txt: an equal expression with no more operators."""

import ast
import itertools
import random
from pathlib import Path

import pytest

LINES = [line for line in (Path(__file__).parent / "simplify.txt").read_text().splitlines() if line and line[0] != "#"]


def split_facts(text):
    facts = ast.parse(f"[{text}]", mode="eval").body.elts
    return [ast.unparse(fact) for fact in facts]


def count_operators(text):
    total = 0
    for node in ast.walk(ast.parse(text, mode="eval")):
        if isinstance(node, ast.UnaryOp):
            total += not isinstance(node.operand, ast.Constant)
        elif isinstance(node, ast.BinOp):
            total += 1
        elif isinstance(node, ast.BoolOp):
            total += len(node.values) - 1
        elif isinstance(node, ast.Compare):
            total += len(node.ops)
        elif isinstance(node, ast.Call):
            total += max(1, len(node.args) - 1)
    return total


def assignments(texts, facts):
    """Values for the names in `texts` that satisfy the facts."""
    nodes = [node for text in texts + facts for node in ast.walk(ast.parse(text, mode="eval"))]
    names = sorted({node.id for node in nodes if isinstance(node, ast.Name)} - {"min", "max", "abs"})
    holds = compile(" and ".join(f"({fact})" for fact in ["True", *facts]), "facts", "eval")
    generator = random.Random(0)
    for _ in range(20_000):
        values = {name: generator.choice([*range(-3, 10), 16, 24, 32, 64, 96]) for name in names}
        try:
            if eval(holds, values):
                yield [eval(text, values) for text in texts]
        except ZeroDivisionError:
            continue


@pytest.mark.parametrize("line", LINES)
def test_line(run_fusec, line):
    expression, facts, expected = (part.strip() for part in line.split(";"))
    facts = split_facts(facts)
    result = run_fusec("simplify", expression, *(word for fact in facts for word in ("--assume", fact)))
    assert result.returncode == 0, result.stderr
    printed = result.stdout.strip()
    if expected in ("True", "False"):
        assert printed == expected
    elif expected == "?":
        assert printed not in ("True", "False")
    else:
        assert count_operators(printed) <= count_operators(expected), printed
        samples = list(itertools.islice(assignments([printed, expected], facts), 20))
        assert samples
        assert all(ours == theirs for ours, theirs in samples), printed
