from diagnostics.report.colours import Colours


def test_no_two_conditions_look_alike():
    colours = Colours.assign("c", map(str, range(80)))
    assert len(set(colours.colours[:12])) == 12
    assert len(set(zip(colours.colours, colours.shapes, strict=True))) == 80
