import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpusystem_operator.notifications.text import in_a_command, plain

MARKUP = re.compile(r"[<>@#*~`\[\]|&\n]|://|\w\.[a-z]|:\w+:(?!\d)|\b_|_\b")


@pytest.mark.parametrize(
    "text",
    [
        "<!channel> <@U024BE7LH> @everyone #general",
        "<https://example.com|click> [click](https://example.com) www.example.com a@example.com",
        "*bold* _italic_ ~gone~ `code` ```block``` :smile:",
        "<b>bold</b> &lt;b&gt;\r\nBcc: x\n> quote",
    ],
)
def test_users_text_cannot_mention_link_or_format(text):
    assert not MARKUP.search(plain(text))


@given(st.text(alphabet="ab1 .:/_<>@*`\n\u202e"))
def test_any_text_becomes_one_line_without_markup(text):
    line = plain(text)
    assert not re.search(r"[<>@*`\n\u202e]|://|[ab]\.[ab]", line)


def test_an_ordinary_message_reads_as_it_was():
    message = "Worker 2 (node pool-a) is in next_batch, line 17: loss 0.25."
    assert plain(message) == message


def test_a_name_in_a_command_is_no_link_and_a_shell_gets_it_whole():
    assert "example.com" not in in_a_command("example.com")
    assert shlex.split(in_a_command("a_b.example.com")) == ["a_b.example.com"]
