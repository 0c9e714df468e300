"""Checking the fields that conditions name, so that a typing error costs seconds."""

import sys
from contextlib import suppress

from data_interventions.attributes.names import look_for
from data_interventions.operations import fields_read, is_custom
from pipeline.config.study import Study
from pipeline.stages.shards import execution_context
from shadows_core.errors import InputError, nearest

#: These bring in text that has fields of its own.
_ADDING = ("align", "mix", "replace")
_LISTED = 20


def check_fields(study: Study) -> None:
    """A field that the first records lack is refused only if no record can have it."""
    places, table, names = dict[str, str](), study.table, None
    for key, source in study.source.sources().items():
        if source.attributes and source.domain_field not in (None, "_file", "_folder"):
            places[str(source.domain_field)] = f"{key}.domain_field"
    for condition in (c for c in study.conditions.values() if c.reads == "tokens"):
        stretches = (condition, *table.trunks(condition.name))
        before = [
            op
            for c in stretches
            for one in table.lineage(c.name)
            if one is not condition
            for op in one.data
        ]
        for index, operation in enumerate(condition.data):
            if not any(op["op"] in _ADDING or is_custom(op["op"]) for op in before):
                for setting, name in fields_read(operation):
                    if name is not None:
                        places.setdefault(name, f"{condition.key}.data.{index}.{setting}")
            before.append(operation)
    with suppress(InputError, OSError):  # the stage that reads the file reports it
        names = look_for(places, study.source, execution_context(study.layout).files)
    if names is None:
        return
    for name in names.absent:
        known = sorted(names.seen)
        advice = (
            f"{nearest(name, known)} They have {', '.join(n[:60] for n in known[:_LISTED])}"
            f"{', ...' * (len(known) > _LISTED)}. If it lies in other files, name those in "
            "source.attributes."
        )
        if names.is_sure:
            raise InputError(f'{places[name]}: no record has a field "{name}".{advice}')
        warning = f'{places[name]}: the first records have no field "{name}".{advice}'
        print(f"Warning: {warning}", file=sys.stderr)
