import re
from pathlib import Path

import jinja2
import pytest

import analogbnn
from analogbnn.analyses import ANALYSES
from analogbnn.display.prose import Prose

TEMPLATE = Prose("""
## A comment.
% macro lead(name, share)
  * The layer
    {{ name }}
    takes {{ share | percent }}.
  % if share > 0.5
    * That is most.
  % endif
% endmacro

% macro misspelt(record)
  {{ record.nothing }}
% endmacro
""")


def test_a_star_starts_a_paragraph_and_a_line_break_is_a_space():
    assert TEMPLATE.paragraphs("lead", "head", 0.6) == ["The layer head takes 60%.", "That is most."]
    assert TEMPLATE.text("lead", "head", 0.1) == "The layer head takes 10%."


@pytest.mark.parametrize("name", ["* star", "{{ 6 * 7 }}", "% endmacro", "## <b>&"])
def test_a_users_text_stays_as_it_is(name):
    assert TEMPLATE.paragraphs("lead", name, 0.1) == [f"The layer {name} takes 10%."]


def test_a_misspelt_name_is_an_error_and_no_gap():
    with pytest.raises(jinja2.UndefinedError):
        TEMPLATE.text("misspelt", 1)


def test_the_templates_ask_only_for_analyses_that_there_are():
    texts = [path.read_text(encoding="utf-8") for path in Path(analogbnn.__file__).parent.rglob("*.j2")]
    asked = {name for text in texts for name in re.findall(r'records.get\("(\w+)"', text)}
    assert asked and asked <= {analysis.name for analysis in ANALYSES}
