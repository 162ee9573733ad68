"""Users' text stays text, and only a label's formulas are typeset."""

import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib.cbook import is_math_text

from analysis.text import escaping, tables
from analysis.text.tables import Column, Table

NAMES = st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1).filter(str.strip)


@given(NAMES)
def test_markdown_shows_any_name_as_it_is(name):
    columns = [Column("arm", "arm", [name], "l"), Column("n", "n", ["1"])]
    page = (
        MarkdownIt().enable(["table", "strikethrough"]).render(tables.markdown(Table(escaping.as_code(name), columns)))
    )
    shown = html.escape(" ".join(name.split()), quote=False).replace('"', "&quot;")
    assert re.findall("<td[^>]*>(.*?)</td>", page) == [shown, "1"]
    assert re.sub("</?code>", "", re.search("<p>(.*)</p>", page)[1]).strip() == shown


@given(st.text("$\\x^{}\ufdd0\ufdd1 "))
def test_no_name_is_mathematics_in_a_figure(name):
    assert not is_math_text(escaping.figure_text(escaping.marked(name, math=False)))


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (escaping.latex_text, r"a\_b \$5 $\kappa_1 < 3\%$"),
        (escaping.markdown_text, r"a\_b \$5 $\kappa_1 \lt  3%$"),
        (escaping.figure_text, r"a_b \$5 $\kappa_1 < 3%$"),
        (escaping.plain, r"a_b $5 $\kappa_1 < 3%$"),
    ],
)
def test_a_label_keeps_its_formula_and_its_words_are_escaped(form, expected):
    assert form(escaping.marked(r"a_b \$5 $\kappa_1 < 3%$", math=True)) == expected


def test_no_line_ends_inside_a_formula():
    label = escaping.marked(r"clipped at $a + b + c + d$ throughout", math=True)
    assert escaping.plain(escaping.wrapped(label, 12)) == "clipped at\n$a + b + c + d$\nthroughout"


@pytest.mark.slow
@given(st.lists(st.lists(st.text(max_size=3), min_size=1, max_size=2).map(tuple), unique=True))
def test_file_names_are_safe_and_distinct(names):
    stems = escaping.file_stems(names)
    assert len({stem.casefold() for stem in stems}) == len(names)
    assert all(re.fullmatch(r"[\w=-]*", stem, re.ASCII) for stem in stems)
