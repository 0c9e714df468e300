import pytest

from diagnostics.weights.lineups import load_lineup
from shadows_core.errors import InputError


def test_the_papers_models_are_ready():
    lineup = load_lineup("paper")
    assert lineup.models[lineup.against] == "Qwen/Qwen3-4B-Base"
    assert sorted(
        [lineup.against, *(n for p in lineup.pairs for n in (p.model, p.against))]
    ) == sorted(lineup.models)
    with pytest.raises(InputError, match='Did you mean "paper"'):
        load_lineup("papers")
