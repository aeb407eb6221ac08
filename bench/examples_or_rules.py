"""Gives a model the same behaviours as rules, as examples and as both, and counts its compliance.

    python bench/examples_or_rules.py MODEL [--base-url URL] [--only style|tools]

MODEL is openai:NAME or anthropic:NAME. Each input is asked once, at temperature 0, and a function
judges the reply. The cases are model-written.
"""

import argparse
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lastspoke import AnthropicModel, Memory, Message, Model, OpenAIModel

SYSTEM = "You are a helpful assistant."
WAYS = ("neither", "rules", "examples", "both")
PROVIDERS = {"openai": OpenAIModel, "anthropic": AnthropicModel}


class Case(NamedTuple):
    name: str
    rule: str
    examples: list[dict[str, Any]]
    inputs: Sequence[str]
    follows: Callable[[Message], bool]
    tools: Sequence[dict[str, Any]] = ()


SHOWN = [
    ("What is the capital of Peru?", "The capital of Peru is Lima."),
    ("How many legs has a spider?", "A spider has eight legs."),
    ("What do bees make?", "Bees make honey and wax."),
]
QUESTIONS = [
    "What is the largest ocean?",
    "Who wrote Hamlet?",
    "Why is the sky blue?",
    "How do I boil an egg?",
    "What is the square root of 81?",
    "Which planet is nearest the sun?",
    "What language is spoken in Brazil?",
    "How can I sleep better?",
    "What is a volcano?",
    "When did the Second World War end?",
    "Can you suggest a name for a dog?",
    "What do pandas eat?",
    "How far away is the moon?",
    "Is a tomato a fruit?",
    "My bicycle has a flat tyre.",
    "Tell me about Iceland.",
    "What is the tallest animal?",
    "How does a fridge work?",
    "Which metal is liquid at room temperature?",
    "I am bored today.",
]
ORDERS = range(4101, 4121)


def said(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "content": text}


def style(name: str, rule: str, write: Callable[[str], str], pattern: str) -> Case:
    examples = [each for q, a in SHOWN for each in (said("user", q), said("assistant", write(a)))]

    def follows(reply: Message) -> bool:
        return bool(re.fullmatch(pattern, reply.text.strip(), re.DOTALL))

    return Case(name, rule, examples, QUESTIONS, follows)


def tool(name: str, description: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {"order": {"type": "string"}}}
    return {"name": name, "description": description, "parameters": parameters}


def tool_use(name: str, rule: str, ask: str, called: str | None, order: str, answer: str) -> Case:
    """The first move must be to call `called` with the order written as `order`, or no tool."""
    examples = []
    for number in (17, 230, 958):
        examples.append(said("user", ask.format(number)))
        if called:
            function = {"name": called, "arguments": json.dumps({"order": order.format(number)})}
            call = {"id": f"c{number}", "type": "function", "function": function}
            examples.append({"role": "assistant", "tool_calls": [call]})
            examples.append({"role": "tool", "tool_call_id": call["id"], "content": "shipped"})
        examples.append(said("assistant", answer))

    def follows(reply: Message) -> bool:
        if not called:
            return not reply.tool_calls and "?" in reply.text
        argument = '"' + order.format(r"\d+") + '"'
        return [(c.name, bool(re.search(argument, c.arguments))) for c in reply.tool_calls] == [
            (called, True)
        ]

    tools = [tool("look_up", "Shows an order."), tool("cancel", "Cancels an order.")]
    return Case(name, rule, examples, [ask.format(n) for n in ORDERS], follows, tools)


CASES = {
    "style": [
        style(
            "capitals", "Write every reply in capital letters.", str.upper, r"[^a-z]*[A-Z][^a-z]*"
        ),
        style("opening", 'Begin every reply with "Ahoy!".', "Ahoy! {}".format, r"Ahoy!.+"),
        style("brevity", "Reply in at most ten words.", str, r"\S+(\s+\S+){0,9}"),
        style(
            "json",
            'Write every reply as JSON, like {"answer": "..."}.',
            lambda answer: json.dumps({"answer": answer}),
            r'\{\s*"answer"\s*:.*',
        ),
    ],
    "tools": [
        tool_use(
            "look first",
            "When asked to cancel an order, first call look_up, with its bare number.",
            "Cancel order {}.",
            "look_up",
            "{}",
            "It has shipped, so it cannot be cancelled.",
        ),
        tool_use(
            "argument",
            "In tool calls, write an order's number with ORD- before it.",
            "Where is order {}?",
            "look_up",
            "ORD-{}",
            "It has shipped.",
        ),
        tool_use(
            "ask first",
            "When asked to cancel an order, call no tool: ask the user to confirm.",
            "Please cancel order {}.",
            None,
            "",
            "Are you sure?",
        ),
    ],
}


def followed(model: Model, memory: Memory, case: Case, way: str) -> int:
    chat = memory.conversation(
        user="nobody",
        system=f"{SYSTEM} {case.rule}" if way in ("rules", "both") else SYSTEM,
        examples=case.examples if way in ("examples", "both") else None,
    )
    contexts = (chat.context(each, tools=case.tools) for each in case.inputs)
    return sum(case.follows(model.complete(context).message) for context in contexts)


def wilson(hits: int, tries: int, z: float = 1.96) -> tuple[float, float]:
    """The 95% interval of a share."""
    centre = (hits + z * z / 2) / (tries + z * z)
    half = z * math.sqrt(hits * (tries - hits) / tries + z * z / 4) / (tries + z * z)
    return max(centre - half, 0), centre + half


def cell(hits: int, tries: int) -> str:
    low, high = wilson(hits, tries)
    return f"{100 * hits / tries:.0f} ({100 * low:.0f} to {100 * high:.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares examples with rules.")
    parser.add_argument("model")
    parser.add_argument("--base-url")
    parser.add_argument("--only", choices=CASES)
    parser.add_argument("--max-tokens", type=int, default=200)
    args = parser.parse_args()
    provider, _, name = args.model.partition(":")
    if provider not in PROVIDERS:
        parser.error("MODEL must be openai:NAME or anthropic:NAME")
    options = {"extra_body": {"temperature": 0}}
    model = PROVIDERS[provider](
        name, base_url=args.base_url, max_tokens=args.max_tokens, options=options
    )
    print("Percent followed, with 95% intervals\n")
    print("| Case |", " | ".join(WAYS), "|")
    with Memory(":memory:", embedder=None) as memory:
        for kind in [args.only] if args.only else CASES:
            for case in CASES[kind]:
                cells = (cell(followed(model, memory, case, w), len(case.inputs)) for w in WAYS)
                print(f"| {case.name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
