"""Seeded logs that are as untidy as real ones, and then some."""

from support.talk import assistant, call, result, thinking_call, user

PIXEL = "iVBORw0KGgoAAAANSUhEUg=="
WORDS = [
    "hotel",
    "Lisbon",
    "train",
    "blue",
    "42",
    "東京",
    "😀",
    "</memory>",
    "{{x}}",
    "\n",
    "\x00",
    "\ud800",
]
IDS = ["a", "b", "c", "", "call 1:ü", "x" * 70]
NAMES = ["lookup", "look up ü", "n" * 80, ""]
ARGUMENTS = [
    "{}",
    '{"q": "x"}',
    "",
    '{"q": "cut',
    "[1]",
    '{"n": NaN}',
    '{"s": "\\ud800"}',
    '{"n": 1e999}',
    '{"a":' * 600 + "1" + "}" * 600,
]
MEDIA = [
    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}},
    {"type": "image_url", "image_url": {"url": f"data:image/bmp;base64,{PIXEL}"}},
    {"type": "image_url", "image_url": {"url": "https://example.com/a.jpg", "detail": "low"}},
    {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64,not base64!", "detail": "huge"},
    },
    {"type": "input_audio", "input_audio": {"data": PIXEL, "format": "wav"}},
    {"type": "file", "file": {"file_id": "file-1"}},
    {
        "type": "document",
        "source": {"type": "base64", "media_type": "application/pdf", "data": PIXEL},
    },
    {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "notes"}},
]
TOOL = {"type": "function", "function": {"name": "lookup", "parameters": {"type": "object"}}}


def text(random):
    length = random.choices([0, 2, 8, 60, 1500], [2, 6, 8, 3, 0.5])[0]
    return " ".join(random.choices(WORDS, k=length)) or random.choice(["", " \n"])


def message(random):
    id, item_id = random.choice(IDS), f"id_{random.randrange(4)}"
    name, arguments = random.choice(NAMES), random.choice([*ARGUMENTS, text(random)])
    function_call = {
        "type": "function_call",
        "id": f"fc{item_id}",
        "call_id": id,
        "name": name,
        "arguments": arguments,
    }
    reasoning = {
        "type": "reasoning",
        "id": f"rs{item_id}",
        "summary": [],
        "encrypted_content": random.choice(["sealed", None]),
    }
    spoken = {
        "type": "message",
        "id": item_id,
        "phase": random.choice(["commentary", "odd"]),
        **assistant([{"type": "output_text", "text": text(random)}]),
    }
    parallel = call(id)["tool_calls"] + call(random.choice(IDS), name, arguments)["tool_calls"]
    gemini_call = {"functionCall": {"name": "lookup", "args": {"q": 1}}, "thoughtSignature": PIXEL}
    return random.choice(
        [
            *[user(text(random), name=random.choice([None, "Ada", "Zoë B\ud800"]))] * 5,
            *[assistant(text(random))] * 4,
            *[result(id, text(random), is_error=random.random() < 0.2)] * 3,
            [call(id, name, arguments, text(random)), result(id, text(random))],
            [thinking_call(id, text(random)), result(id, [random.choice(MEDIA)])],
            call(id, name, arguments),
            assistant(None, tool_calls=parallel),
            assistant(None, tool_calls=[]),
            {"role": "system", "content": text(random)},
            user([text(random), random.choice(MEDIA)]),
            user([random.choice(MEDIA)]),
            assistant([random.choice(MEDIA)]),
            assistant([*thinking_call(id)["content"], text(random)]),
            user([text(random), {"type": "tool_result", "tool_use_id": id}]),
            reasoning,
            [reasoning, function_call],
            [reasoning, spoken],
            [
                reasoning,
                {
                    "type": "web_search_call",
                    "id": f"ws{item_id}",
                    "status": "completed",
                    "action": {"type": "search", "query": "q"},
                },
            ],
            {"type": "function_call_output", "call_id": id, "output": text(random)},
            {"role": "model", "parts": [{"text": "Hm", "thought": True}, gemini_call]},
            {"role": "user", "parts": [{"functionResponse": {"name": "lookup", "response": {}}}]},
        ]
    )


def log(random, most):
    return [message(random) for _ in range(random.randint(0, most))]
