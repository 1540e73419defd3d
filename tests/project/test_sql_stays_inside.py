"""Only `infrastructure` speaks SQL."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SQL = re.compile(
    r"\b(SELECT|INSERT INTO|DELETE FROM|UPDATE \S+ SET|(CREATE|DROP|ALTER) (TABLE|INDEX)|PRAGMA)\b"
)


def files_with_sql(*layers):
    return {
        str(path.relative_to(ROOT))
        for layer in layers
        for path in (ROOT / layer).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and SQL.search(node.value)
    }


def test_no_other_layer_holds_a_statement():
    assert "infrastructure/queue.py" in files_with_sql("infrastructure")
    assert files_with_sql("application", "domain", "projections") == set()
