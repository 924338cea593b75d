"""Parses an expression, which gives one value from its own row. Whatever else SQL can say is refused."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from batchloom.core.columns.bad_rows import shown
from batchloom.core.errors import EntryError
from batchloom.core.expressions import engine
from batchloom.core.wording import nearest

Node = Mapping[str, Any]

_LONGEST_SHOWN = 200
_ONE_ROW_ONLY = "An expression sees only its own row. [[history]] aggregates earlier rows, and a join gives the rest."
_REPEATABLE = "A result must be the same in every run, and when serving. Write the value out, or use hash(a_column)."
_REFUSED = {
    "WINDOW": "a window function",
    "SUBQUERY": "a subquery",
    "STAR": "a * or COLUMNS(…)",
    "POSITIONAL_REFERENCE": "a column's position",
    "PARAMETER": "a parameter",
}
# DuckDB does not mark these functions as volatile, since they are constant within one query.
_UNREPEATABLE = re.compile(
    r"(get_)?current_\w+|now|today|localtime(stamp)?|transaction_timestamp|txid_current|in_search_path|getvariable"
    r"|version|json_serialize_plan"
)
_CLOCK = re.compile(r"(current_|local)(date|time|timestamp)", re.IGNORECASE)  # parsed as columns are
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Expression:
    text: str
    place: str
    """The entry, for messages."""
    columns: tuple[str, ...]
    """The columns that the expression reads, as it spells them."""
    like_numbers: frozenset[str]
    """The columns that the expression compares with a number."""
    like_dates: frozenset[str]
    """The columns that the expression takes to be before or after a date."""

    def mistake(self, cause: str) -> EntryError:
        return EntryError(f"{self.place} = {shown(self.text, _LONGEST_SHOWN)}: {cause}")


@lru_cache(1024)
def parse(text: str, place: str) -> Expression:
    try:
        root = _root(text)
        _refuse_more_than_a_row(root)
    except EntryError as error:
        raise EntryError(f"{place} = {shown(text, _LONGEST_SHOWN)}: {error}") from None
    numbers, dates = set[str](), set[str]()
    for node, _ in _nodes(root):
        if node["class"] == "BETWEEN" or node["type"].startswith("COMPARE_"):
            sides = list(_children(node))
            columns = [side["column_names"][0] for side in sides if side["class"] == "COLUMN_REF"]
            literals = [side["literal"] for side in sides if "literal" in side]
            if any(literal["kind"] in ("INTEGER", "NUMERIC") for literal in literals):
                numbers.update(columns)
            if re.search("THAN|BETWEEN", node["type"]) and any(_ISO_DATE.match(each["text"]) for each in literals):
                dates.update(columns)
    return Expression(text, place, tuple(dict.fromkeys(_columns(root))), frozenset(numbers), frozenset(dates))


def _root(text: str) -> Node:
    try:
        tree = engine.syntax_tree(text)
    except (engine.Error, RecursionError, ValueError, TypeError) as error:
        tree = {"error": True, "error_message": engine.cause_of(error)}
    if tree["error"]:
        cause = tree["error_message"].partition("\n")[0].replace('at or near ")"', "at the end")
        raise EntryError(
            f"{cause}.\nWrite one SQL expression. Text goes in 'single quotes', and an unusual name in \"double\" ones."
        )
    select, *others = (statement["node"] for statement in tree["statements"])
    bare = engine.syntax_tree("1")["statements"][0]["node"]
    values = select.get("select_list", ())
    if others or len(values) != 1 or select | {"select_list": None} != bare | {"select_list": None}:
        raise EntryError("it is more than one expression.\nCheck the brackets.")
    root: Node = values[0]
    return root


def _refuse_more_than_a_row(root: Node) -> None:
    for node, _ in _nodes(root):
        if node["class"] in _REFUSED:
            raise EntryError(f"it has {_REFUSED[node['class']]}.\n{_ONE_ROW_ONLY}")
        if node["class"] == "FUNCTION":
            _refuse_function(node["function_name"].lower(), len(node["arguments"]))
        elif node["class"] == "COLUMN_REF" and _CLOCK.fullmatch(name := node["column_names"][0]):
            raise EntryError(f"{name} differs from run to run.\n{_REPEATABLE}")


def _refuse_function(name: str, arguments: int) -> None:
    forms = engine.functions().get(name)
    if forms is None:
        known = [other for other, each in engine.functions().items() if each[0].type in ("scalar", "macro")]
        offer = nearest(name, known)
        fix = offer if offer.endswith("?") else 'If it is part of a column\'s name, put that in "double quotes".'
        raise EntryError(f"there is no function {name}().\n{fix}")
    if _UNREPEATABLE.fullmatch(name) or (name, arguments) == ("age", 1) or any(form.is_volatile for form in forms):
        raise EntryError(f"{name}() differs from run to run.\n{_REPEATABLE}")
    types = {form.type for form in forms}
    if not types & {"scalar", "macro"}:
        does = "looks at many rows" if types & {"aggregate", "window"} else "gives a table"
        raise EntryError(f"{name}() {does}.\n{_ONE_ROW_ONLY}")
    for macro in filter(None, (form.macro for form in forms)):
        try:
            _refuse_more_than_a_row(_root(macro))
        except EntryError as error:
            raise EntryError(f"in {name}(), {error}") from None


def _columns(root: Node) -> Iterator[str]:
    for node, parameters in _nodes(root):
        # In `name.lower()`, the column stands where a schema would.
        path = node.get("column_names") or node.get("qualified_name", {}).get("path", [])[:-1]
        is_method = node["class"] == "FUNCTION" and path[:1] not in (["main"], ["system"])
        if path and (is_method or node["class"] == "COLUMN_REF") and path[0].lower() not in parameters:
            yield path[0]


def _nodes(node: Node, parameters: frozenset[str] = frozenset()) -> Iterator[tuple[Node, frozenset[str]]]:
    """Every node of the tree, with the parameters of the lambdas around it."""
    yield node, parameters
    if node.get("syntax_type") == "LAMBDA_KEYWORD":
        parameters |= {name.lower() for name in _columns(node["lhs"])}
    for child in _children(node):
        yield from _nodes(child, parameters)


def _children(value: Node | list[Any]) -> Iterator[Node]:
    for item in value if isinstance(value, list) else value.values():
        if isinstance(item, dict) and "class" in item:
            yield item
        elif isinstance(item, dict | list):
            yield from _children(item)
