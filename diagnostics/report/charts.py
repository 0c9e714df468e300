"""The kinds of chart, with their axes and colours.

Each is an Altair chart over `ROWS`, which a `Figure` fills in.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from diagnostics.report.page import Selector
from diagnostics.runs.measurements import is_well_conditioned

ROWS = alt.NamedData("rows")
#: A peak, half of it, and where a line comes down to that half, with the ends of its interval.
DECAY_MARKS = ("peak", "half", "halved_at", "halved_low", "halved_high")

#: The width of the page that is left for plots, and what each panel's axis takes of it.
_WIDTH, _AXIS_WIDTH = 1020, 85
_AS_GIVEN = alt.EncodingSortField("row_number", op="min")
#: On a phone, the labels of this style stand above their rows.
_ROW_AXIS = alt.Axis(title=None, ticks=False, domain=False, style="rows")
#: The characters in a line of a label that a phone has room for, and the pixels of each.
_LINE, _CHARACTER = 42, 7
_GUIDE = {"color": "#777777", "strokeDash": [4, 3]}
# Between 0 and 1, Vega puts a tick at 0.5 in spite of the least step, and would label it "1".
_WHOLE_TICKS = {"tickMinStep": 1, "format": ",d", "labelExpr": "datum.value % 1 ? '' : datum.label"}
#: The last bin starts here, and holds every larger α as well.
LAST_BIN = 10.0
_BIN = 0.25
# Black for the control, six of Okabe and Ito's colours, then five of Paul Tol's muted ones.
_PALETTE = (
    *("#222222", "#E69F00", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#999999", "#44AA99"),
)
# No twelve colours are distinct to every eye, so shapes say the same again. Their number shares
# no factor with that of the colours, which keeps the pairs distinct when the colours run out.
_SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-left")


@dataclass(frozen=True)
class Colours:
    """One colour for each condition or model, the same in every figure and table."""

    #: The column of a figure's data that holds the labels.
    column: str
    labels: tuple[str, ...]
    colours: tuple[str, ...]
    shapes: tuple[str, ...]

    @classmethod
    def assign(cls, column: str, labels: Iterable[str]) -> "Colours":
        """Colours in the order of the labels; the first, black, suits a control or an ancestor."""
        rows = zip(dict.fromkeys(labels), cycle(_PALETTE), cycle(_SHAPES))
        return cls(column, *zip(*rows, strict=True))

    def of(self, label: str) -> str:
        return self.colours[self.labels.index(label)]

    def only(self, labels: Iterable[str]) -> "Colours":
        """The same colours with a shorter legend."""
        kept = set(labels)
        rows = zip(self.labels, self.colours, self.shapes, strict=True)
        return Colours(self.column, *zip(*(row for row in rows if row[0] in kept), strict=True))


@dataclass(frozen=True)
class Axis:
    column: str
    title: str
    log: bool = False
    #: The values are whole numbers, such as layers or steps.
    whole: bool = False
    #: Dashed lines at these values.
    guides: Sequence[float] = ()


@dataclass(frozen=True)
class Panels:
    """One panel for each value of a column, in the order of the rows."""

    column: str
    across: int = 2
    shared_scale: bool = True


# What several figures of a comparison share.
STEP = Axis("step", "Step", whole=True)
DIFFERENCE = Axis("difference", "Condition minus control", guides=(0,))

CHECKPOINT = Selector("step", "Checkpoint")
ROLE = Selector("role", "Role", "v_proj")

BANDS = "Lines are means over seeds, and bands their range."


def lines(
    x: Axis,
    y: Axis,
    colours: Colours,
    *,
    band: bool = False,
    points: bool = True,
    panels: Panels | None = None,
    details: Sequence[str] = (),
    above: Sequence[Any] = (),
) -> Any:
    """A line for each colour. A band takes the columns `low` and `high`.

    Hovering shows the values, and the columns named in `details`. `above` has further layers.
    """
    base = alt.Chart().encode(x=_position(alt.X, x), color=_colour(colours))
    hover = _hover(colours, x.column, y.column, *(("low", "high") if band else ()), *details)
    marks = base.encode(y=_position(alt.Y, y), tooltip=hover)
    # A line has no tooltip, which would give its first point's values all along it.
    layers = [base.encode(y=_position(alt.Y, y)).mark_line(strokeWidth=1.8)]
    if band:
        area = _reaching(base, y).encode(y=_position(alt.Y, y, "low"), y2="high:Q")
        layers.insert(0, area.mark_area(opacity=0.14))
    # Points that cannot be seen still give a dense curve its values on hovering.
    dots = marks.mark_point(filled=True, size=40, opacity=int(points))
    layers.append(dots.encode(shape=_shape(colours)) if points else dots)
    return arranged([*_guides(x, y), *layers, *above], panels)


def decays(x: Axis, y: Axis, colours: Colours, panels: Panels) -> Any:
    """Lines with bands, on which the row of each line's peak has the columns `DECAY_MARKS`."""
    peak, half, at, earliest, latest = DECAY_MARKS
    base = alt.Chart().encode(color=_colour(colours))
    top = base.transform_filter(f"isValid(datum.{peak})").encode(x=_position(alt.X, x))
    halved = base.transform_filter(f"isValid(datum.{at})").encode(y=_position(alt.Y, y, half))
    marks = [
        top.mark_rule(strokeWidth=2).encode(y=_position(alt.Y, y, "low"), y2="high:Q"),
        top.mark_point(filled=True, size=80, opacity=1).encode(y=_position(alt.Y, y, peak)),
        halved.mark_rule(strokeWidth=2).encode(x=_position(alt.X, x, earliest), x2=f"{latest}:Q"),
        halved.mark_point(fill="white", size=60, opacity=1).encode(x=_position(alt.X, x, at)),
    ]
    return lines(x, y, colours, band=True, points=False, panels=panels, above=marks)


def scatter(x: Axis, y: Axis, colours: Colours, *, details: Sequence[str] = ()) -> Any:
    points = alt.Chart().mark_point(filled=True, size=70, opacity=0.85)
    points = points.encode(
        x=_position(alt.X, x),
        y=_position(alt.Y, y),
        color=_colour(colours),
        shape=_shape(colours),
        tooltip=_hover(colours, x.column, y.column, *details),
    )
    return arranged([*_guides(x, y), points], None)


def intervals(
    x: Axis,
    colours: Colours,
    *,
    rows: tuple[str, int] | None = None,
    panels: Panels | None = None,
    details: Sequence[str] = (),
) -> Any:
    """A row for each colour: a point, and a line from the column `low` to `high`.

    With `rows`, a column and how many values it has, there is a row for each of those instead.
    """
    base, hover = _row_each(colours), _hover(colours, x.column, "low", "high", *details)
    height = 24 * rows[1] if rows else _rows_height(colours)
    if rows:
        base = base.encode(y=alt.Y(f"{rows[0]}:N", sort=None, axis=_ROW_AXIS))
    marks = _interval_marks(base, x, colours, hover)
    chart = arranged([*_guides(x), *marks], panels, height=height)
    own_scales = rows and panels and not panels.shared_scale
    return chart.resolve_scale(x="independent", y="shared") if own_scales else chart


def forest(x: Axis, colours: Colours, contrasts: Sequence[str], panels: Panels) -> Any:
    """A row for each `contrast`: its interval over a band of `tolerance`, and its `verdict`."""
    row = alt.Y("contrast:N", scale=alt.Scale(domain=list(contrasts)), axis=_ROW_AXIS)
    base = _row_each(colours).encode(y=row)
    hover = _hover(colours, "control", x.column, "low", "high", "tolerance")
    band = base.transform_calculate(least="-datum.tolerance")
    # A phone's rows are taller, and their labels stand in the room that the band leaves.
    band = band.mark_bar(size=alt.expr("bandwidth('y') > 30 ? 14 : bandwidth('y')"))
    band = band.encode(x=_position(alt.X, x, "least"), x2="tolerance:Q", color=alt.value("#e3e5e8"))
    marks = _interval_marks(base, x, colours, hover)
    words = base.mark_text(align="left", x="width", dx=8, fontSize=11)
    words = words.encode(text="verdict:N", color=alt.value("#111111"))
    layers = [band, *_guides(x), *marks, words]
    chart = arranged(layers, panels, height=24 * len(contrasts), beside=105)
    return chart.resolve_scale(x="independent", y="shared")


def doses(
    x: Axis, y: Axis, colours: Colours, panels: Panels | None, curve: str | None = None
) -> Any:
    """Points with bars from `low` to `high`, and a line through them or of the column `curve`."""
    base = alt.Chart().encode(x=_position(alt.X, x))
    line = base.mark_line(color="#999999", strokeWidth=1.5).encode(y=_position(alt.Y, y, curve))
    base = base.transform_filter(f"isValid(datum.{y.column})")
    hover = _hover(colours, x.column, y.column, "low", "high")
    marks = base.encode(color=_colour(colours))
    reach = _reaching(marks, y).mark_rule(strokeWidth=2)
    reach = reach.encode(y=_position(alt.Y, y, "low"), y2="high:Q")
    points = marks.mark_point(filled=True, size=70, opacity=1)
    points = points.encode(y=_position(alt.Y, y), shape=_shape(colours), tooltip=hover)
    return arranged([*_guides(x, y), line, reach, points], panels)


def heat_map(across: str, down: str, data: pd.DataFrame, details: Sequence[str]) -> Any:
    """Cells in a `shade` from −1 (red) to 1 (blue), or grey for none, and a `label` if it fits."""
    axis = alt.Axis(title=None, labelAngle=-60, orient="top", labelLimit=0)
    base = alt.Chart().encode(
        x=alt.X(f"{across}:N", sort=None, axis=axis),
        y=alt.Y(f"{down}:N", sort=None, axis=alt.Axis(title=None, labelLimit=0)),
    )
    shades = alt.Color(
        "shade:Q", scale=alt.Scale(scheme="redblue", domain=[-1.5, 1.5]), legend=None
    )
    cells = base.encode(tooltip=[f"{column}:N" for column in (down, across, *details)])
    grey = cells.transform_filter("!isValid(datum.shade)").mark_rect(
        color="#d9dce1", stroke="white"
    )
    shaded = cells.transform_filter("isValid(datum.shade)").mark_rect().encode(color=shades)
    size = f"min(10, bandwidth('x') / {0.6 * data['label'].str.len().max():g})"
    text = alt.expr(f"{size} < 7.5 ? '' : datum.label")
    labels = base.mark_text(fontSize=alt.expr(size), text=text)
    least = 14 * data[across].nunique()
    chart = arranged([shaded, grey, labels], None, height=22 * data[down].nunique())
    return chart.properties(width=max(chart.width, least), usermeta={"least_width": least})


def spans(x: Axis, colours: Colours, *, end: str, text: str, strength: str) -> Any:
    """A row for each colour, with labelled bars from `x` to `end`, as opaque as `strength`."""
    base = _row_each(colours).encode(tooltip=_hover(colours, x.column, end, text))
    bars = base.mark_bar(height=16).encode(
        x=_position(alt.X, x), x2=f"{end}:Q", opacity=alt.Opacity(f"{strength}:Q", scale=None)
    )
    words = base.mark_text(align="left", dx=5).encode(
        x=_position(alt.X, x), text=f"{text}:N", color=alt.value("#111111")
    )
    return arranged([bars, words], None, height=_rows_height(colours))


def histograms(x: Axis, colours: Colours, *, across: str | None = None) -> Any:
    """A histogram for each colour, in rows; with `across`, a column for each of its values.

    The data has a row for each bin: its start in `x`, `end`, `percent`, and a `note`, which is
    written in the corner of the panel.
    """
    bars = alt.Chart().mark_rect()
    bars = bars.encode(
        x=_position(alt.X, x),
        x2="end:Q",
        y=alt.Y(
            "percent:Q", axis=alt.Axis(title="% of all" if across else "% of matrices", tickCount=3)
        ),
        y2=alt.datum(0),
        color=_colour(colours, legend=False),
        tooltip=_hover(colours, x.column, "end", "percent"),
    )
    note = alt.Chart().mark_text(align="right", baseline="bottom", x="width", y=-2)
    layers = alt.layer(bars, *_guides(x), note.encode(text="max(note):N"), data=ROWS)
    header = alt.Header(labelOrient="top", labelAnchor="start", labelExpr=_wrapped(_LINE))
    if across:
        header = alt.Header(labelAngle=0, labelAlign="left", labelExpr=_wrapped(_LINE // 2))
    facets = {"row": alt.Row(f"{colours.column}:N", sort=_AS_GIVEN, title=None, header=header)}
    if across:
        header = alt.Header(labelExpr=_wrapped(_LINE // 2))
        facets["column"] = alt.Column(f"{across}:N", sort=_AS_GIVEN, title=None, header=header)
    chart = layers.properties(width=128 if across else 520, height=60 if across else 80).facet(
        **facets, spacing=10
    )
    return _numbered(chart)


def alpha_bins(spectra: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """For each group: `alpha`, `end`, `percent`, and as `note` its share in [2, 6]."""
    fitted = spectra.dropna(subset="alpha")
    rows = fitted[list(by)].assign(
        alpha=np.floor(fitted["alpha"].clip(upper=LAST_BIN) / _BIN) * _BIN,
        inside=is_well_conditioned(fitted["alpha"]),
    )
    groups = rows.groupby(list(by), sort=False)["inside"]
    rows = rows.assign(percent=100 / groups.transform("size"), share=groups.transform("mean"))
    bins = rows.groupby([*by, "share", "alpha"], sort=False)["percent"].sum().reset_index()
    notes = [f"{share:.1f}%" for share in bins.pop("share")]
    return bins.assign(end=bins["alpha"] + _BIN, note=notes)


def arranged(
    layers: Sequence[Any], panels: Panels | None, height: int | None = None, beside: int = 0
) -> Any:
    """Layers with no data of their own as one chart, with room for words `beside` each panel."""
    chart = alt.layer(*layers, data=ROWS)
    if panels is None:
        return chart.properties(width=760, height=height or 250)
    width = _WIDTH // panels.across - _AXIS_WIDTH - beside
    header = alt.Header(labelExpr=_wrapped(min(_LINE, (width + beside) // _CHARACTER)))
    facet = alt.Facet(f"{panels.column}:N", sort=_AS_GIVEN, title=None, header=header)
    chart = chart.properties(width=width, height=height or 190)
    # Unaligned, a panel with a longer title would lie beside the wrong row names.
    chart = chart.facet(facet, columns=panels.across, align="each")
    chart = _numbered(chart).resolve_axis(x="independent")
    return chart if panels.shared_scale else chart.resolve_scale(x="independent", y="independent")


def _interval_marks(base: Any, x: Axis, colours: Colours, hover: list[Any]) -> list[Any]:
    """A line from `low` to `high`, and the point on it."""
    reach = _reaching(base, x).mark_rule(strokeWidth=2)
    reach = reach.encode(x=_position(alt.X, x, "low"), x2="high:Q")
    point = base.mark_point(filled=True, size=80, opacity=1)
    point = point.encode(x=_position(alt.X, x), shape=_shape(colours, legend=False), tooltip=hover)
    return [reach, point]


def _reaching(chart: Any, axis: Axis) -> Any:
    """Where there is no interval, as with one seed, both ends are the value itself."""
    ends = ("low", "high")
    return chart.transform_calculate(
        **{end: f"isValid(datum.{end}) ? datum.{end} : datum.{axis.column}" for end in ends}
    )


def _numbered(chart: Any) -> Any:
    return chart.transform_window(row_number="row_number()")


def _position(channel: Any, axis: Axis, column: str | None = None) -> Any:
    # A title on the axis stays text; one on the field would go into a generated expression.
    ticks = _WHOLE_TICKS if axis.whole else {"format": ".6~g"}
    scale = {"type": "log"} if axis.log else {"zero": False}
    return channel(
        f"{column or axis.column}:Q",
        scale=alt.Scale(nice=False, padding=8, **scale),
        axis=alt.Axis(title=axis.title, tickCount=5, **ticks),
    )


def _guides(x: Axis, y: Axis | None = None) -> list[Any]:
    # The aggregate leaves one row, so that a line is drawn once and not once a row.
    rule = alt.Chart().transform_aggregate(rows="count()").mark_rule(**_GUIDE)
    upright = [rule.encode(x=alt.datum(value, type="quantitative")) for value in x.guides]
    flat = [rule.encode(y=alt.datum(v, type="quantitative")) for v in (y.guides if y else ())]
    return upright + flat


def _colour(colours: Colours, *, legend: bool = True) -> Any:
    scale = alt.Scale(domain=list(colours.labels), range=list(colours.colours))
    return alt.Color(
        f"{colours.column}:N", scale=scale, legend=legend_of(colours.labels) if legend else None
    )


def _shape(colours: Colours, *, legend: bool = True) -> Any:
    scale = alt.Scale(domain=list(colours.labels), range=list(colours.shapes))
    return alt.Shape(
        f"{colours.column}:N", scale=scale, legend=legend_of(colours.labels) if legend else None
    )


def legend_of(labels: Sequence[str]) -> Any:
    """With as many columns as fit beside an axis."""
    entry = 30 + _CHARACTER * min(_LINE, max(map(len, labels)))
    columns = (_WIDTH - _AXIS_WIDTH) // entry
    return alt.Legend(title=None, symbolOpacity=1, columns=columns, labelExpr=_wrapped(_LINE))


def _wrapped(length: int) -> str:
    """An expression for a label's lines, which end after a clause or a word where they can."""
    ends = f".{{1,{length}}}$|.{{{length // 2},{length}}}[,;:] |.{{1,{length}}}[ _/-]|.{{{length}}}"
    line = f"regexp('{ends}', 'gsu')"
    return f"split(trim(replace('' + datum.label, {line}, '$&\\n')), '\\n')"


def _row_each(colours: Colours) -> Any:
    row = alt.Y(f"{colours.column}:N", scale=alt.Scale(domain=list(colours.labels)), axis=_ROW_AXIS)
    return alt.Chart().encode(y=row, color=_colour(colours, legend=False))


def _rows_height(colours: Colours) -> int:
    return 28 * len(colours.labels)


def _hover(colours: Colours, *columns: str) -> list[Any]:
    # As nominal fields the numbers are shown as they are, and the page has rounded them.
    return [alt.Tooltip(f"{column}:N") for column in dict.fromkeys((colours.column, *columns))]
