"""Reads a page as a person would, and checks what it says against the CSV tables.

It imports nothing of the report. A mark tells which rows a statement concerns, and no more: the
verdict and the numbers are those of the visible text.
"""

import json
import re
from collections import defaultdict
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import pandas as pd

NUMBER = r"\d[\d,]*(?:\.\d+)?(?:e−?\d+)?"
SIGNED = rf"(?<!\de)[+−]{NUMBER}"
INTERVAL = rf"\[(?:0 not ruled out, (up|down) to ({SIGNED})|({SIGNED}|0), ({SIGNED}|0))\]"
SIZE = rf"({NUMBER})(?: bits per byte| points| nats)? (higher|lower)"
APART = ("above", "below")
#: Where each trend says that the condition ends.
TRENDS = {
    **dict.fromkeys(("Gap", "Stuck", "Lower"), ("below",)),
    **dict.fromkeys(("Ahead", "Higher"), ("above",)),
    "Stable": ("level",),
    "Recover": ("above", "level", "no worse"),
    "Inconclusive": ("level", "no worse", "open"),
    "Diverged": (*APART, "level", "no worse", "open"),
}
TREND = rf"\b({'|'.join(TRENDS)})\b"
OTHER_TREND = r"\b(Differs|Under τ|Not significant|Forgotten|Fading|Retained|Learnt|No gain)\b"
OUTCOMES = {
    "better": lambda r: r.ending == "above",
    "worse": lambda r: r.ending == "below",
    "higher": lambda r: r.ending in APART and r.difference > 0,
    "lower": lambda r: r.ending in APART and r.difference < 0,
    "level": lambda r: r.ending == "level" and r.trend != "Inconclusive",
    "no worse": lambda r: r.ending == "no worse",
    "saturated": lambda r: r.saturated,
    "undecided": lambda r: r.ending == "open",
}
TALLY = rf"({'|'.join(OUTCOMES)}) in (\d+)\b"
#: What must be so of every row of a statement that has these words.
OF_ALL = {
    r"\(worse\)": OUTCOMES["worse"],
    r"\(better\)": OUTCOMES["better"],
    r"ends level": OUTCOMES["level"],
    r"is no worse": OUTCOMES["no worse"],
    r"is undecided[:,] (it|since)": OUTCOMES["undecided"],
    r"is saturated, and|saturated(, so|$)": OUTCOMES["saturated"],
    r"not significant after correction|: within noise": lambda r: r.p_adjusted >= 0.05,
    r"which is significant|: beyond noise": lambda r: r.p_adjusted < 0.05,
    r"that hangs on \w+ seed": lambda r: pd.notna(r.hangs_on),
    r"run diverged at step": lambda r: r.stopped == "diverged",
    r"This holds at every|holds at every level": lambda r: r.robust == "holds",
    r"tried in one setting": lambda r: r.robust == "untested",
    r"undecided across levels": lambda r: r.robust == "undecided",
    r"over 20 seeds to settle": lambda r: r.trend == "Inconclusive" and not r.seeds_to_settle <= 20,
    r"contrasts share the noise": lambda r: r.pool > 0,
    r"have Welch's test": lambda r: r.test == "welch",
    r"\bDiffers\b": lambda r: r.found,
    r"Under τ": lambda r: r.p_adjusted < 0.05 and not r.found,
    r"Not significant": lambda r: not r.p_adjusted < 0.05,
}
OF_ANY = {
    r"effect depends on the|depends on optimizer": lambda r: r.robust == "depends",
    r"Whether this holds at every": lambda r: r.robust == "undecided",
}
FOUND = r"^(Found|makes the right answers likelier|has lost breadth|fares worse|shows a leak)"
#: Any of these outside a mark is a statement that nobody checks.
STATEMENT = "|".join(
    [
        SIGNED,
        TREND,
        OTHER_TREND,
        TALLY,
        SIZE,
        *OF_ALL,
        *OF_ANY,
        r"\d+ seeds to settle",
        "ranks first",
        FOUND,
    ]
)
#: Prose that uses the words of verdicts, and concerns no contrast of the study.
GENERAL = (
    r"\((Stuck|Recover|Gap)\)\.|must be a Gap|called Ahead(, Stable or Recover)?|Higher or Lower"
    r"|Lower (is|bounds)|(an|is|are|trend is) Inconclusive|Inconclusive does not|Ahead means"
    r"|It is Forgotten if.*?Learnt\.|No gain on \w+ is shown|^Diverged\.$"
)
NOT_OF_CONTRASTS = ("table-table1_paper", "table-corpora", "table-settings")


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        if tag not in ("meta", "link", "br", "input"):
            self.tree.start(tag, dict(attributes))

    def handle_endtag(self, tag):
        self.tree.end(tag)

    def handle_data(self, text):
        self.tree.data(text)


def text_of(element):
    return " ".join("".join(element.itertext()).split())


def rows_of(element):
    return json.loads(element.get("data-rows", "[]"))


def fits(shown, value):
    """Whether the value rounds to what is shown."""
    digits, _, exponent = shown.replace("−", "-").replace(",", "").partition("e")
    unit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    return abs(float(f"{digits}e{exponent or 0}") - value) <= 0.5001 * unit


def fits_interval(found, low, high):
    """An end that is shown as 0 is 0."""
    way, end, least, most = found
    if way:
        return low == 0 and fits(end, high) if way == "up" else high == 0 and fits(end, low)
    ends = ((least, low), (most, high))
    return all(
        fits(text, end) and (end == 0) != bool(re.search("[1-9]", text)) for text, end in ends
    )


class Reading:
    """`faults` has each thing that is wrong, and `seen` the kinds of statement that were met."""

    def __init__(self, html, folder, labels):
        parser = _Parser()
        parser.feed(html[html.index("<main>") : html.index("</main>") + 7])
        self.root, self.folder, self.labels = parser.tree.close(), folder, labels
        self.parents = {child: parent for parent in self.root.iter() for child in parent}
        self.faults, self.seen, self._tables = [], set(), {}
        self._said = defaultdict(lambda: {"interval": set(), "trend": set(), "ending": []})
        for element in self.root.iter():
            if marks := rows_of(element):
                rows = [self._row(table, key) for table, key in marks]
                self._check(text_of(element), marks[0][0], rows)
                self._check_place(element, rows[0])
        self._find_unmarked(self.root)
        self._check_figures(json.loads(re.search(r'id="figures">(.*?)</script>', html)[1]))
        for key, said in self._said.items():
            endings = set.intersection(*map(set, said["ending"])) if said["ending"] else True
            is_one = len(said["interval"]) <= 1 and len(said["trend"]) <= 1 and endings
            self._require(is_one, "statements disagree", f"{key}: {said}")

    def table(self, name):
        if name not in self._tables:
            rows = pd.read_csv(self.folder / f"{name}.csv", keep_default_na=False, na_values="")
            self._tables[name] = rows.fillna({"control": ""})
        return self._tables[name]

    def _row(self, table, key):
        index = (table, *key)
        if index not in self._tables:
            found = self._tables[index] = defaultdict(list)
            for row in self.table(table).itertuples():
                found[tuple(getattr(row, column) for column in key)].append(row)
        (row,) = self._tables[index][tuple(key.values())]
        return row

    def _require(self, holds, kind, text):
        self.seen.add(kind)
        if not holds:
            self.faults.append(f"{kind}: {text}")

    def _check(self, text, table, rows):
        if table == "ranking":
            return self._check_ranking(text, rows)
        if table == "doses":
            shown = re.search(r"(?:is about|is best at) ([\d.]+\d|\d)", text)[1]
            return self._require(fits(shown, rows[0].best_value), "dose", text)
        if table == "shadow":
            self._check_part(text, rows[0])
        for rules, how in ((OF_ALL, all), (OF_ANY, any)):
            for words, is_so in rules.items():
                if re.search(words, text):
                    self._require(how(map(is_so, rows)), words, text)
        if found := re.match(TALLY, text):
            is_so = len(rows) == int(found[2]) and all(map(OUTCOMES[found[1]], rows))
            self._require(is_so, "count", text)
        elif found := re.match(r"(\d+) (open verdicts|of these)", text):
            self._require(len(rows) == int(found[1]), "count", text)
        if found := re.search(r"(?<!over )\b(\d+) seeds to settle", text):
            self._require(rows[0].seeds_to_settle == int(found[1]), "seeds", text)
        if table == "retention":
            for trend in re.findall(f"^{OTHER_TREND}|^(Inconclusive)", text):
                self._require(rows[0].trend in trend, "retention", text)
            names = ("first", "peak", "last")
            ends = [[getattr(rows[0], f"{n}_{end}") for end in ("low", "high")] for n in names]
            for found in re.findall(INTERVAL, text):
                self._require(any(fits_interval(found, *own) for own in ends), "retention", text)
        elif len(rows) == 1:
            self._check_numbers(text, table, rows[0])
        else:
            self._require(not re.search(f"{SIGNED}|{SIZE}", text), "numbers of several rows", text)
        return None

    def _check_numbers(self, text, table, row):
        low, high = (getattr(row, f"verdict_{e}", None) for e in ("low", "high"))
        low, high = (row.low, row.high) if low is None else (low, high)
        key = (
            (row.condition, row.control, row.metric) if table == "verdicts" else (table, row.Index)
        )
        said = self._said[key]
        for found in re.findall(INTERVAL, text):
            self._require(
                fits_interval(found, low, high), "extended" if found[0] else "interval", text
            )
            said["interval"].add(found)
        words = re.sub(rf"{INTERVAL}|mean −{NUMBER}", "", text)
        for shown in re.findall(SIGNED, words):
            self._require(fits(shown, row.difference), "difference", text)
        sizes = {"ends ": row.difference, "was ": row.difference}
        sizes |= {"from ": low, "lower to ": high, "up to ": None}
        for before, value in sizes.items():
            for shown, way in re.findall(before + SIZE, words):
                own = value if value is not None else high if way == "higher" else low
                self._require(fits("−" * (way == "lower") + shown, own), "size", text)
        if found := re.match(r"At step ([\d,]+)", text):
            is_found = row.p_adjusted < 0.05 or row.seeds == 1
            self._require(fits(found[1], row.step) and is_found, "earlier", text)
        if table != "verdicts":
            return self._require(not re.search(TREND, text), "a second verdict", text)
        for trend in re.findall(TREND, text):
            own = "Diverged" if row.stopped == "diverged" else row.trend
            self._require(trend == own, trend, text)
            said["trend"].add(trend)
            said["ending"] += [TRENDS[trend]] if row.control else []
        for words, ending in (
            (r"\(worse\)", "below"),
            (r"\(better\)", "above"),
            ("ends level", "level"),
            ("is undecided:", "open"),
        ):
            said["ending"] += [(ending,)] * bool(re.search(words, text))
        return None

    def _check_part(self, text, part):
        """It has its contrast's interval, and where that is no effect, "found" says why."""
        score = {"gain": "logprob", "wording": "shadow"}.get(part.part)
        metric = f"{part.benchmark}/{score}" if score else "heldout_in_domain/bits_per_byte"
        is_found = bool(re.search(FOUND, text))
        if is_found or re.search(r"^(Not found|is not shown to|shows no)", text):
            self._require(is_found == (part.low > 0), "part", text)
        if text.startswith("shows no") and part.high > 0:
            most = re.search(r"at most (\S+)", text)
            self._require(bool(most) and fits(most[1], part.high), "part", text)
        if part.part != "leak" and pd.notna(part.difference):
            key = {"condition": part.condition, "control": part.control, "metric": metric}
            row = self._row("verdicts", key)
            self._require(row.descriptive or row.verdict_low == part.low, "part", text)
            if is_found and row.ending not in APART:
                self._require("not shown to exceed τ" in text, "small part", text)

    def _check_ranking(self, text, rows):
        (first,) = (row for row in rows if row.rank == 1)
        others = [self.labels[r.condition] for r in rows if r.could_be_best and r is not first]
        rest = text.partition(f"{self.labels[first.condition]} ranks first of {len(rows)}, ")[2]
        if "no other" in rest or "any of them" in rest or "others could" in rest:
            count = re.search(r"\d+", rest)
            is_so = len(others) == (int(count[0]) if count else (len(rows) - 1) * ("any" in rest))
        else:
            is_so = re.split(", | and ", rest[4:].removesuffix(" could still be best.")) == others
        self._require(is_so, "ranking", text)

    def _check_place(self, element, row):
        """A cell stands in the row or column of its own condition, and of no other metric."""
        if element.tag != "td":
            return
        line = self.parents[element]
        head = self.parents[self.parents[line]].find("thead/tr")[list(line).index(element)]
        around = [*(cell for cell in line if not rows_of(cell)), head]
        words = " ".join(map(text_of, around))
        names = {one.get("title") for cell in around for one in cell.iter()}
        metrics = names & set(self.table("metrics")["metric"])
        is_own = not (metrics and hasattr(row, "metric")) or row.metric in metrics
        # Best levels go by the name that the grid crossed, and a part or a gain by a row above.
        label = re.sub(r" \(\w* ?muon\)$", "", self.labels[row.condition])
        is_alone = hasattr(row, "peak") or hasattr(row, "part")
        self._require(is_own and (label in words or is_alone), "place", words)

    def _find_unmarked(self, element):
        if rows_of(element) or element.get("id") in NOT_OF_CONTRASTS:
            return
        if element.tag == "td" and re.fullmatch(f"−{NUMBER}", text_of(element)):
            return  # the baseline's own value
        for text in (element.text, *(child.tail for child in element)):
            text = re.sub(GENERAL, "", text or "")
            # A caption ends with what each word means.
            is_caption = element.get("class") == "caption"
            text = re.split(rf"(?:{TREND}|{OTHER_TREND}): ", text)[0] if is_caption else text
            self._require(not re.search(STATEMENT, text), "unmarked", text)
        for child in element:
            self._find_unmarked(child)

    def _check_figures(self, content):
        for figure in content["figures"]:
            rows = pd.DataFrame(
                {
                    name: [own["levels"][i] for i in own["values"]]
                    if "levels" in own
                    else own["values"]
                    for name, own in content["tables"][figure["table"]]["columns"].items()
                }
            )
            if "difference" not in rows or "steps_since" in rows:
                continue
            self._require("exact_metric" in rows, "unmarked figure", figure["name"])
            for one in rows.query("difference.notna() and difference != 0").to_dict("records"):
                key = {k: one.get(f"exact_{k}") for k in ("condition", "control", "metric")}
                if not key["metric"]:
                    break
                row = self._row("contrasts", key | {"step": one["step"]})
                ends = zip(
                    (one["difference"], one["low"], one["high"]),
                    (row.difference, row.verdict_low, row.verdict_high),
                    strict=True,
                )
                is_so = all(pd.isna(b) or abs(a - b) <= 1e-5 * abs(b) for a, b in ends)
                is_so &= self.labels[row.condition].startswith(one["condition"])
                self._require(is_so, "figure", f"{figure['name']}: {one}")
                if "verdict" in one:
                    self._check(one["verdict"], "verdicts", [self._row("verdicts", key)])
