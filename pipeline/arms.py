"""A study's conditions, as the comparison and the report see them."""

from typing import TYPE_CHECKING

from diagnostics.comparison.design import Arm, Dose

if TYPE_CHECKING:
    from pipeline.config.conditions import Condition
    from pipeline.config.study import Study


def arms_of(study: "Study") -> tuple[Arm, ...]:
    return tuple(_arm(condition) for condition in study.conditions.values())


def _arm(condition: "Condition") -> Arm:
    first, end = (round(fraction * condition.training.steps) for fraction in condition.window)
    aligning = (operation for operation in condition.data if operation["op"] == "align")
    return Arm(
        name=condition.name,
        control=condition.compare_to,
        operations=tuple(operation["op"] for operation in condition.data),
        window_steps=(first, end),
        declared=condition.declared,
        doses=tuple(Dose(one["benchmark"], float(one["share"])) for one in aligning),
    )
