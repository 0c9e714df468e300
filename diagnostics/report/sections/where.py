"""For the first screen: where on held-out text each effect lies."""

import math

from diagnostics.report.marks import code, joined, naming, stating
from diagnostics.report.statements import effect_cell, row
from diagnostics.report.study import StudyResults
from diagnostics.report.view import View
from diagnostics.runs.metrics import HELD_OUT, domain_of
from diagnostics.statistics.student import LEVEL


def where_remarks(view: View, study: StudyResults) -> dict[str, str]:
    """What `shadows explain` found of this very effect, or else what the domains' scores show.

    The command is named for the first effect, and for any of which nothing else is known.
    """
    remarks = {}
    for condition in view.compared:
        verdict = view.verdicts.get((condition, HELD_OUT))
        if not verdict or verdict.stopped or study.is_fine_tuning(condition):
            continue
        for one in study.explained:
            effect = one["effect"]
            keys = (effect["condition"], effect["control"], effect["seeds"])
            if keys == (condition, verdict.control, verdict.seeds) and math.isclose(
                effect["difference"], verdict.difference, abs_tol=1e-6
            ):
                remarks[condition] = naming(one["where"], f"shadows explain {condition}")
        domains = [
            (own, domain)
            for name in view.metrics
            if (domain := domain_of(name)) and (own := view.verdicts.get((condition, name)))
        ]
        domains.sort(key=lambda one: one[0].difference * math.copysign(1, verdict.difference))
        if condition in remarks or not verdict.p_adjusted < LEVEL:
            continue
        lines = []
        if len(domains) > 1:
            least, most = (
                stating(f"{effect_cell(own).text} in {domain}", row(own))
                for own, domain in (domains[0], domains[-1])
            )
            lines += [joined(["By domain, the difference runs from ", least, " to ", most, "."])]
        sides = (condition, str(verdict.control))
        is_ours = not any(study.declaration(name).imported for name in sides)
        if study.settings and is_ours and not (lines and remarks):
            command = code(f"shadows explain {condition} --out DIR")
            lines += [joined(["To see which text moved, run ", command, "."])]
        remarks[condition] = joined(lines, " ")
    return remarks
