"""Markdown from the source. `<!-- generated: NAME -->` in a page stands for what the function NAME returns."""

import ast
import inspect
import re
from pathlib import Path
from unittest.mock import MagicMock

import typer
import yaml

from gpuledger.cli.main import app
from gpuledger.controller.health import metrics as collectors
from gpuledger.model.gpus.models import MODEL_LABELS
from gpuledger.model.nodes.clouds import _CAPACITY_LABELS
from gpuledger.model.pods.pod import PodReader

ROOT = Path(__file__).parents[2]


def gpuquota():
    (version,) = yaml.safe_load((ROOT / "crds/gpuquota.yaml").read_text())["spec"]["versions"]
    parts = version["schema"]["openAPIV3Schema"]["properties"]
    return "\n".join(
        f"## {part}\n\n" + _table(("Field", "Type", "Meaning"), _fields(parts[part])) for part in ("spec", "status")
    )


def _fields(schema, prefix=""):
    for name, field in schema.get("properties", {}).items():
        kind = ", ".join(f"`{each}`" for each in field.get("enum", ())) or field.get("type", "number or percentage")
        if name in schema.get("required", ()):
            kind += "; required"
        if "default" in field:
            kind += f"; default `{field['default']}`"
        yield f"`{prefix}{name}`", kind, _plain(field["description"])
        if name != "saved":  # Its form is the operator's own.
            yield from _fields(field.get("items", field), f"{prefix}{name}{'[]' * ('items' in field)}.")


def commands():
    return "\n".join(_commands(typer.main.get_command(app), "gpuledger"))


def _commands(group, path):
    for name, command in sorted(group.commands.items()):
        if hasattr(command, "commands"):
            yield from _commands(command, f"{path} {name}")
            continue
        yield f"## {path} {name}\n"
        for paragraph in command.help.split("\n\n"):
            words, *examples = re.split(r"(?:^ +|(?<=Example:) )(?=\S)", paragraph, flags=re.MULTILINE)
            yield _plain(words) + "\n"
            if examples:
                yield "```sh\n" + "\n".join(each.strip() for each in examples) + "\n```\n"
        yield _table(("Argument", "Meaning"), (_parameter(each) for each in command.params if not each.hidden))


def _parameter(parameter):
    name = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "option":
        name = f"{', '.join(parameter.opts)} {parameter.metavar or ''}".strip()
    meaning = _plain(parameter.help or "")
    if choices := re.findall(r"(?:Literal\[|, )'([^']+)'", str(parameter.type_descriptor.annotation)):
        meaning += " One of " + ", ".join(f"`{each}`" for each in choices) + "."
    if parameter.default and parameter.show_default:
        meaning += f" Default: `{parameter.default}`."
    return f"`{name}`" + (f"<br>`{parameter.envvar}`" if parameter.envvar else ""), meaning


def values():
    return _yaml_file("charts/gpuledger/values.yaml")


def metrics():
    rows = {}
    for name, kind, labels, meaning in (*_declared_metrics(), *_collected_metrics()):
        name += "_total" * (kind == "counter")
        rows[name] = f"`{name}`", kind, ", ".join(f"`{label}`" for label in labels), _plain(meaning)
    return _table(("Metric", "Type", "Labels", "Meaning"), sorted(rows.values()))


def _declared_metrics():
    """Those whose whole name is written out, anywhere in the source."""
    for path in sorted((ROOT / "operator").rglob("*.py")):
        if "prometheus_client" not in (source := path.read_text()):
            continue
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Call(func, [ast.Constant(str(name)), ast.Constant(str(meaning)), *more], keywords):
                    if name.startswith("gpuledger_"):
                        kind = re.search("counter|gauge|histogram", ast.unparse(func).lower())[0]
                        more += [each.value for each in keywords if each.arg in ("labels", "labelnames")]
                        labels = next((ast.literal_eval(each) for each in more if isinstance(each, ast.List)), ())
                        yield name, kind, labels, meaning


def _collected_metrics():
    """Those that are made at each scrape, here of an operator that has seen nothing."""
    for name, collect in inspect.getmembers(collectors, inspect.isfunction):
        if name.endswith("_metrics"):
            for family in collect(*(MagicMock() for _ in inspect.signature(collect).parameters)):
                yield family.name, family.type, family._labelnames, family.documentation


def alerts():
    return _yaml_file("manifests/monitoring/alerts.yaml")


def capacity_labels():
    return _listed("Labels", _CAPACITY_LABELS)


def model_labels():
    return _listed("Labels", MODEL_LABELS)


def kept_annotations():
    return _listed("Annotations", sorted(PodReader()._kept))


def _yaml_file(path):
    return f"```yaml\n{(ROOT / path).read_text()}```"


def _listed(title, names):
    return f"**{title}:** " + ", ".join(f"`{name}`" for name in names)


def _plain(text):
    """Keeps Markdown from reading anything into help text, and sets its flags as code."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = (re.sub(r"--[a-z][a-z-]+", r"`\g<0>`", re.sub(r"[*|_\[]", r"\\\g<0>", each)) for each in parts[::2])
    return "`".join(parts).replace("<", "&lt;")


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(" ".join(cell.split()) for cell in line) + " |\n" for line in lines)
