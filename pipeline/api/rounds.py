"""Adding to a study what one of its rounds has chosen."""

from collections.abc import Callable, Sequence

from pipeline.api.configure import check_specs
from pipeline.config.generated import matrix_for
from pipeline.config.ledger import Entry, Ledger, Scores
from pipeline.config.params import current_params, write_params
from pipeline.config.study import Study, parse_study
from pipeline.layout import Layout
from pipeline.upgrade import upgrade
from shadows_core.errors import InputError

#: Runs these stages of the study, here or on Slurm, and waits for them.
RunStages = Callable[[Study, Sequence[str]], None]


def append(layout: Layout, entry: Entry) -> Study:
    """Put the entry in the ledger, and its runs in the study. What is refused changes nothing.

    It is refused if `conf/` was edited since the round began: the results are of other settings.
    So is one that adds runs while the study has jobs.
    """
    params, earlier = current_params(layout), Ledger.read(layout)
    earlier.then(entry).write(layout)
    try:
        # Of all that is composed, only the list of runs depends on the ledger.
        listed = params | {"matrix": matrix_for(params, layout.root)}
        study = parse_study(listed, layout.root)
        if not isinstance(entry, Scores):  # which change no stage
            check_specs(study)
    except InputError:
        earlier.write(layout)
        raise
    if listed != params:
        upgrade(layout)
        write_params(layout, listed, params["conf_fingerprint"])
    return study
