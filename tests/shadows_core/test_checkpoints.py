from shadows_core.checkpoints import checkpoints_in


def test_checkpoints_come_in_the_order_of_their_steps_and_nothing_else_does(tmp_path):
    for name in ("step100", "step20", "step0", "step20-copy", "steps", ".partial-0-step30"):
        (tmp_path / name).mkdir()
    assert list(checkpoints_in(tmp_path).items()) == [
        (step, tmp_path / f"step{step}") for step in (0, 20, 100)
    ]
