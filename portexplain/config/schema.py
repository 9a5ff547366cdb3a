"""The JSON Schema of the policy file, for editors. Terms come from the catalog."""

from typing import Any

from portexplain.config import catalog, term_parser
from portexplain.config.catalog import CATALOG
from portexplain.config.catalog_types import (
    FILE_SHAPES,
    NESTED_ROLES,
    Argument,
    ArgumentKind,
    Default,
)
from portexplain.config.models import Spec
from portexplain.config.scalars import DURATION_PATTERN
from portexplain.config.term_parser import TermSection, get_nested_section

Schema = dict[str, Any]

_NAME = {"type": ["string", "number"]}
_NAMES = {"type": "array", "items": _NAME}
_DATE = {"type": "string", "format": "date"}
_FILE = {"$ref": "#/$defs/FileRef"}
_PYTHON = {"type": "string", "pattern": r"^[\w.]+:\w+$"}
_NUMBERS = {"type": "object", "additionalProperties": {"type": "number"}}
_TABLE = {"type": "object", "additionalProperties": _NUMBERS}
_GROUPS = {"type": "object", "additionalProperties": {"anyOf": [_NAMES, _NUMBERS]}}
_DATE_RANGE = {
    "type": "object",
    "properties": {"from": _DATE, "to": _DATE},
    "required": ["from", "to"],
}
_NUMBER = {"type": "number"}

_LITERAL_SCHEMAS: dict[ArgumentKind, list[Schema]] = {
    ArgumentKind.NUMBER: [_NUMBER],
    ArgumentKind.COUNT: [{"type": "integer"}],
    ArgumentKind.FLAG: [{"type": "boolean"}],
    ArgumentKind.DURATION: [{"type": "string", "pattern": DURATION_PATTERN}],
    ArgumentKind.TEXT: [{"type": "string"}],
    ArgumentKind.TICKER: [_NAME],
    ArgumentKind.DATES: [
        _DATE,
        _DATE_RANGE,
        {"type": "array", "items": {"anyOf": [_DATE, _DATE_RANGE]}},
    ],
    ArgumentKind.SCALAR: [_NUMBER],
    ArgumentKind.RISK_LIMIT: [_NUMBER],
    ArgumentKind.STOCKS: [_NUMBER, _NUMBERS],
    ArgumentKind.WEIGHTS: [_NUMBERS],
    ArgumentKind.SCHEDULE: [_NUMBERS],
    ArgumentKind.RULE: [{"type": "string"}],
    ArgumentKind.EXPOSURES: [_NUMBERS, _GROUPS],
    ArgumentKind.LOADINGS: [_NUMBERS, _GROUPS],
    ArgumentKind.FACTORS: [_NUMBER, _NUMBERS],
    ArgumentKind.COVARIANCE: [_TABLE],
    ArgumentKind.FACTOR_COVARIANCE: [_TABLE],
    ArgumentKind.BENCHMARK: [{"const": "cash"}, _NUMBERS],
}
_TERM_SECTIONS = {
    "objective": term_parser.OBJECTIVE,
    "constraints": term_parser.CONSTRAINTS,
    "costs": term_parser.CHARGED_COSTS,
}


def build_json_schema() -> Schema:
    schema = Spec.model_json_schema()
    definitions = schema["$defs"]
    definitions |= {name: _build_arguments_schema(name) for name in CATALOG}
    definitions |= {
        f"{name}_term": _build_term_schema(section) for name, section in _TERM_SECTIONS.items()
    }
    definitions |= {
        f"{kind.name.lower()}_term": _build_term_schema(get_nested_section(kind))
        for kind in NESTED_ROLES
    }
    for (model_name, key), field_schema in _build_custom_field_schemas().items():
        properties = definitions[model_name]["properties"]
        properties[key] = field_schema | {"description": properties[key].get("description", "")}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _build_custom_field_schemas() -> dict[tuple[str, str], Schema]:
    def build_section_schema(name: str) -> Schema:
        each = {"$ref": f"#/$defs/{name}_term"}
        return {"type": ["object", "null"], "additionalProperties": each}

    return {
        ("Backtest", "initial"): {"anyOf": [{"enum": ["cash", "equal"]}, _NUMBERS]},
        ("Backtest", "costs"): build_section_schema("costs"),
        ("Policy", "benchmark"): _build_value_schema(catalog.BENCHMARK),
        ("Policy", "rule"): _build_value_schema(catalog.RULE),
        ("Policy", "terminal"): {"anyOf": [{"const": "cash"}, _NUMBERS]},
        ("Policy", "objective"): build_section_schema("objective"),
        ("Policy", "constraints"): build_section_schema("constraints"),
        ("Policy", "python"): _PYTHON,
        ("Attribution", "stocks"): {"anyOf": [{"enum": ["all", "none"]}, _NAMES]},
        ("Attribution", "groups"): {"anyOf": [{"type": "string"}, _FILE, _GROUPS]},
    }


def _build_term_schema(section: TermSection) -> Schema:
    """Return the schema of any class allowed in `section`, with the section's reserved keys."""
    roles = section.roles + (term_parser.OBJECTIVE.roles if "max" in section.keys else ())
    classes = {name: name for name, entry in CATALOG.items() if entry.role in roles}
    classes |= {alias: name for alias, name in catalog.ALIASES.items() if name in classes}
    reserved = {
        "weight": {"type": "number", "description": "The multiplier of the term."},
        "optional": {"type": "boolean", "description": "Whether the term is a player."},
        "when_off": {"type": "object", "description": "The arguments that hold when it is absent."},
        "planning_steps": {
            "type": ["array", "integer"],
            "items": {"type": "integer", "minimum": 0},
            "description": "The steps of each plan, from 0, at which the term applies.",
        },
        "max": _build_value_schema(catalog.MAX),
    }
    cases = [
        {
            "if": {"properties": {"type": {"const": type_name}}},
            "then": {
                "$ref": f"#/$defs/{name}",
                "propertyNames": {"enum": ["type", *CATALOG[name].arguments, *section.keys]},
            },
        }
        for type_name, name in classes.items()
    ]
    types = {"anyOf": [{"enum": list(classes)}, _PYTHON]} if classes else _PYTHON
    properties = {"type": types} | {key: reserved[key] for key in section.keys}
    term = {"type": "object", "required": ["type"], "properties": properties}
    return term | ({"allOf": cases} if cases else {})


def _build_arguments_schema(type_name: str) -> Schema:
    entry = CATALOG[type_name]
    required = [name for name, each in entry.arguments.items() if each.default is Default.REQUIRED]
    properties = {name: _build_value_schema(argument) for name, argument in entry.arguments.items()}
    return {"description": entry.summary, "properties": properties, "required": required}


def _build_value_schema(argument: Argument) -> Schema:
    kind = argument.kind
    alternatives = list(_LITERAL_SCHEMAS.get(kind, []))
    if kind in FILE_SHAPES:
        alternatives.append(_FILE)
    if kind in NESTED_ROLES:
        term = {"$ref": f"#/$defs/{kind.name.lower()}_term"}
        alternatives.append(
            {"type": "array", "items": term} if kind is ArgumentKind.COSTS else term
        )
    if argument.nullable or argument.default is None:
        alternatives.append({"type": "null"})
    bounds = {"minimum": argument.minimum, "maximum": argument.maximum}
    return {
        "description": f"Unit: {argument.unit}.",
        "anyOf": alternatives,
        **{key: bound for key, bound in bounds.items() if bound is not None},
    }
