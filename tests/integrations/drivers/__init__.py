"""Each framework, on a scripted model.

A driver's `talk(chat, text, *steps)` runs one input through the real framework, and gives the
requests that its model received. A step is the text of an answer, or a `Check`.
"""

import json
from typing import NamedTuple

INSTRUCTIONS = "You are a travel agent."
ARGUMENTS = '{"city": "Oslo"}'
FORECAST = "Sleet in Oslo"


class Check(NamedTuple):
    """The model thinks, and calls the weather tool."""

    id: str = "call_1"
    signature: str = "signed-1"


def as_text(request):
    return json.dumps(request, ensure_ascii=False, default=str)
