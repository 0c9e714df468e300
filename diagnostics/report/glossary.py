"""What each verdict means, said wherever one is shown."""

from diagnostics.report.page import Block, Cell, Entries, Row, Table

MEANINGS = {
    "Gap": "it ends worse than its control by over the tolerance τ (significantly, if tested)",
    "Stuck": "a Gap, and it ends no better than at its own first checkpoint",
    "Ahead": "it ends better than its control by over the tolerance τ (significantly, if tested)",
    "Recover": "it was worse than its control at an earlier checkpoint, and no longer is",
    "Stable": "it ends within the tolerance τ of its control, or is the baseline",
    "Inconclusive": "these runs show neither a difference nor that there is none",
    "Higher": "it ends above its control, and which way is better is not known",
    "Lower": "it ends below its control, and which way is better is not known",
    "Diverged": "its loss stopped being finite",
    "No gain": "the first score after the insertion rules out a gain of more than τ at that step",
    "Forgotten": "it gained, and a gain of more than τ at the last step is ruled out",
    "Fading": "its gain has fallen significantly, and by more than τ, since the insertion",
    "Retained": "more than half of its peak gain stays",
    "Learnt": "it gained, and what became of the gain is not yet shown",
}


def definitions(*blocks: Block) -> str:
    """Of the verdicts that these blocks have."""
    rows: list[Row] = [row for one in blocks if isinstance(one, Table) for row in one.rows]
    rows += [e.verdicts for one in blocks if isinstance(one, Entries) for e in one.entries]
    used = {cell.badge for row in rows for cell in row if isinstance(cell, Cell)}
    return " ".join(f"{word}: {meaning}." for word, meaning in MEANINGS.items() if word in used)
