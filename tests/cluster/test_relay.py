"""What reaches the user of a launcher's output."""

import json

from hypothesis import given
from hypothesis import strategies as st

from dolmpi.supervision.notifications import MARK
from dolmpi.supervision.relay import _Filter

RULE = b"-" * 74 + b"\n"
BANNER = RULE + b"prterun has exited due to process rank 1\n" + RULE
TABLE = RULE + b"the user's own table\n" + RULE
LINES = st.text(st.characters(codec="utf-8", categories=["L", "N"])).map(
    lambda text: f"{text}\n".encode()
)


@given(
    st.lists(LINES | st.text().map(lambda text: [text]) | st.sampled_from([BANNER, TABLE])),
    st.integers(1, 200),
)
def test_output_is_sorted_alike_however_the_pipe_cuts_it(parts, size):
    def sent(part):
        is_text = isinstance(part, bytes)
        return part if is_text else f"{MARK}{json.dumps(['bar', *part])}\n".encode()

    shown, values, stream = [], [], b"".join(map(sent, parts))
    sorter = _Filter(shown.append, lambda subject, value: values.append([value]))
    for at in range(0, len(stream), size):
        sorter.feed(stream[at : at + size])
    texts = [part for part in parts if isinstance(part, bytes)]
    assert b"".join(shown) == b"".join(text for text in texts if text != BANNER)
    assert sorter.withheld == BANNER * texts.count(BANNER)
    assert values == [part for part in parts if isinstance(part, list)]
