"""Adding to a study what one of its rounds has chosen."""

from collections.abc import Callable, Sequence

from pipeline.api.configure import configure
from pipeline.config.ledger import Entry
from pipeline.config.params import load_study
from pipeline.config.study import Study
from pipeline.layout import Layout
from shadows_core.errors import InputError

#: Runs these stages of the study, here or on Slurm, and waits for them.
RunStages = Callable[[Study, Sequence[str]], None]


def append(layout: Layout, entry: Entry) -> Study:
    """Put the entry in the ledger, and its runs in the study. What is refused changes nothing.

    It is refused if `conf/` was edited since the round began: the results are of other settings.
    So is one that adds runs while the study has jobs.
    """
    earlier = load_study(layout).ledger
    earlier.then(entry).write(layout)
    try:
        return configure(layout, [])
    except InputError:
        earlier.write(layout)
        raise
