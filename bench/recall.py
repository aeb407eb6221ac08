"""Measures how much of the evidence for a question recall finds, beside other searches.

    make bench-env
    .venv-bench/bin/python bench/recall.py FOLDER [--json FILE] [--plot FILE.svg]
    .venv/bin/python bench/recall.py FOLDER --only lastspoke keywords    # needs no peers

FOLDER has a subfolder for each set, and in it a JSON file for each user, as bench/convert.py writes
them. Each figure is a mean over questions, of the share of a question's evidence messages that is:

- in the top 10 hits;
- within 1,000 tokens: the top 100 hits, best first, each costing a quarter of the characters of
  "speaker: text", skipping those that do not fit;
- for lastspoke, within 1,000 tokens when a long message costs only the passage that a context
  quotes. The labels name whole messages, so nothing checks that the passage holds the answer;
- for lastspoke, recalled into the context of a new conversation, with and without the cut-off for
  relevance. Beside that is how often the inputs in bench/unrelated.py recall nothing.

lastspoke runs through its public API with default settings, and `keywords` is the same with
`embedder=None`. The others index "speaker: text", and so know nothing of dates or conversations.
`mem0` is its default install with `infer=False`, which searches by vector alone. `mem0-hybrid` adds
the keyword search of its extras, and needs spaCy's `en_core_web_sm` to be importable: `python -m
spacy download`, or conda-forge's `spacy-model-en_core_web_sm`. All use the same embedder.

With `--embedder` or `--reranker`, lastspoke uses that ONNX model. Give it a `--keep` and a `--json`
of its own. The reranker gets all the time that it needs.

If the JSON file exists, the systems that are not run again keep their figures from it.
"""

import argparse
import math
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import mean

from common.results import Json, own_version, print_table, read_json, versions, write_json
from common.sets import UserData, line, messages_of, read_sets
from unrelated import SMALL_TALK, UNRELATED

from lastspoke import Context, Memory, OnnxEmbedder, Reranker

TOKENS = 1000
DEPTH = 100  # more hits than that many tokens hold
UNCUT = 25  # as many as a context takes at most
ALL = "all"

SYSTEMS = {
    "lastspoke": "lastspoke",
    "keywords": "lastspoke, keywords only",
    "bm25": "BM25",
    "minilm": "MiniLM",
    "mem0": "mem0",
    "mem0-hybrid": "mem0 with its keyword search",
}
OURS = {"lastspoke": {}, "keywords": {"embedder": None}}
PACKAGES = {
    "bm25": ["bm25s", "PyStemmer"],
    "minilm": ["onnxruntime"],
    "mem0": ["mem0ai", "qdrant-client"],
    "mem0-hybrid": ["mem0ai", "qdrant-client", "fastembed", "spacy", "en_core_web_sm"],
}

# A measure, the category of the question, and a share from 0 to 1.
Score = tuple[str, str, float]


class PatientReranker(Reranker):
    """Each question is searched for several times, and need be scored only once."""

    def __init__(self, model: str, weight: float) -> None:
        super().__init__(model, deadline=60, weight=weight)
        self._orders: dict[tuple[str, ...], list[int]] = {}

    def order(self, query: str, texts: Sequence[str], speakers: Sequence[str]) -> list[int]:
        if not self._orders.get(asked := (query, *texts, *speakers)):
            self._orders[asked] = super().order(query, texts, speakers)
        if not self._orders[asked]:
            sys.exit("The reranker is not ready. Fetch it with `lastspoke --reranker M download`.")
        return self._orders[asked]


def read_models(args: argparse.Namespace) -> Json:
    models: Json = {}
    if args.reranker:
        models["reranker"] = PatientReranker(args.reranker, args.weight)
    if args.embedder:
        query, passage = args.prefixes
        embedder = OnnxEmbedder(args.embedder, query_prefix=query, passage_prefix=passage)
        models["embedder"] = embedder
    return models


def load(memory: Memory, data: UserData) -> None:
    """Named speakers become the user and the assistant, in the order in which they first speak."""
    first = data["conversations"][0]["messages"][0]["speaker"]

    def message(said: dict[str, str], time: str) -> dict[str, str]:
        speaker = said["speaker"]
        who = {"role": speaker}
        if speaker not in ("user", "assistant"):
            who = {"role": "user" if speaker == first else "assistant", "name": speaker}
        return {"id": said["id"], "content": said["text"], "created_at": time, **who}

    for each in data["conversations"]:
        chat = memory.conversation(each["id"], user=data["user"])
        chat.append(message(said, each["started_at"]) for said in each["messages"])
    memory.flush()


def within_budget(ranked: Iterable[tuple[str, str]]) -> Iterator[str]:
    """From ids with their lines, the ids that fit."""
    left = TOKENS
    for id, text in ranked:
        if (cost := math.ceil(len(text) / 4)) <= left:
            left -= cost
            yield id


def score(question: Json, **found: Iterable[str]) -> Iterator[Score]:
    evidence = set(question["evidence"])
    for measure, ids in found.items():
        yield measure, question.get("category", ALL), len(evidence & set(ids)) / len(evidence)


def score_lastspoke(memory: Memory, data: UserData) -> Iterator[Score]:
    load(memory, data)
    user, chat = memory.user(data["user"]), memory.conversation(user=data["user"])
    ids = {f"{c.id}#{m.seq}": m.id for c in user.conversations() for m in c.messages()}
    speakers = {said["id"]: said["speaker"] for said in messages_of(data)}

    def recalled(context: Context) -> list[str]:
        return [ids[p.source] for p in context.explain() if p.layer == "recall" and p.source in ids]

    def fitting(texts: dict[str, str]) -> Iterator[str]:
        return within_budget((id, line(speakers[id], text)) for id, text in texts.items())

    for question in data["questions"]:
        text = question["question"]
        hits = {hit.message.id: hit for hit in user.recall(text, limit=DEPTH)}
        yield from score(
            question,
            top=(hit.message.id for hit in user.recall(text, limit=10)),
            budget=fitting({id: hit.text for id, hit in hits.items()}),
            passages=fitting({id: hit.passage for id, hit in hits.items()}),
            context=recalled(chat.context(text)),
            uncut=recalled(chat.context(text, recall=user.recall(text, limit=UNCUT))),
        )
    for measure, inputs in {"small_talk": SMALL_TALK, "unrelated": UNRELATED}.items():
        yield from ((measure, ALL, float(not recalled(chat.context(text)))) for text in inputs)


def score_baseline(system: str, data: UserData) -> Iterator[Score]:
    from common.baselines import BASELINES

    ids = [said["id"] for said in messages_of(data)]
    lines = [line(said["speaker"], said["text"]) for said in messages_of(data)]
    with BASELINES[system](lines) as search:
        for question in data["questions"]:
            # Two searches, since mem0 considers more candidates when it is asked for more.
            top, deep = search(question["question"], 10), search(question["question"], DEPTH)
            yield from score(
                question,
                top=(ids[at] for at in top),
                budget=within_budget((ids[at], lines[at]) for at in deep),
            )


def measure_set(system: str, name: str, users: list[UserData], folder: Path, models: Json) -> Json:
    """Percentages, by measure and then by category."""
    if system in OURS:
        path = folder / (f"{name}.db" if system == "lastspoke" else f"{name}-{system}.db")
        with Memory(path, background=False, **models | OURS[system]) as memory:
            scores = [each for data in users for each in score_lastspoke(memory, data)]
    else:
        scores = [each for data in users for each in score_baseline(system, data)]
    shares: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for measure, category, share in scores:
        for group in {ALL, category}:
            shares[measure][group].append(share)
    return {
        measure: {group: 100 * mean(each) for group, each in sorted(groups.items())}
        for measure, groups in shares.items()
    }


def describe(users: list[UserData]) -> Json:
    categories = [each.get("category", ALL) for data in users for each in data["questions"]]
    return {
        "users": [data["user"] for data in users],
        "messages": sum(len(messages_of(data)) for data in users),
        "questions": {name: categories.count(name) for name in sorted(set(categories))}
        | {ALL: len(categories)},
    }


def report(results: Json) -> None:
    sets = results["sets"]
    systems = {
        title: results["systems"][key]
        for key, title in SYSTEMS.items()
        if key in results["systems"]
    }
    ours = {title: each for title, each in systems.items() if each["ours"]}

    def cell(system: Json, name: str, *measures: str, category: str = ALL) -> str:
        return " / ".join(f"{system['sets'][name][each][category]:.1f}" for each in measures)

    print_table(
        "The data",
        ["Set", "Users", "Messages", "Questions"],
        ([name, len(s["users"]), s["messages"], s["questions"][ALL]] for name, s in sets.items()),
    )
    print_table(
        "Evidence found, %: in the top 10 / within 1,000 tokens of whole messages",
        ["System", *sets],
        ([title, *(cell(s, n, "top", "budget") for n in sets)] for title, s in systems.items()),
    )
    print_table(
        "The same by category",
        ["Set", "Category", "Questions", *systems],
        (
            [name, group, count]
            + [cell(each, name, "top", "budget", category=group) for each in systems.values()]
            for name in sets
            for group, count in sets[name]["questions"].items()
            if group != ALL
        ),
    )
    for title, system in ours.items():
        rows = {
            "Evidence within 1,000 tokens of passages": "passages",
            "Evidence in a new conversation's context": "context",
            "The same with no cut-off": "uncut",
            "Small talk that adds nothing": "small_talk",
            "Things never discussed that add nothing": "unrelated",
        }
        table = [[label, *(cell(system, n, key) for n in sets)] for label, key in rows.items()]
        costs = (each["uncut"][ALL] - each["context"][ALL] for each in system["sets"].values())
        table.insert(3, ["What the cut-off costs, in points", *(f"{c:.1f}" for c in costs)])
        print_table(f"In contexts, %: {title}", ["Measure", *sets], table)
    print_table("Versions", ["System", "Packages"], ([t, s["with"]] for t, s in systems.items()))


def plot(results: Json, path: Path) -> None:
    from common.plots import draw_bars

    panels = {
        title: {
            label: {name: each[measure][ALL] for name, each in system["sets"].items()}
            for key, label in SYSTEMS.items()
            if (system := results["systems"].get(key))
        }
        for title, measure in {"In the top 10": "top", "Within 1,000 tokens": "budget"}.items()
    }
    draw_bars(path, panels, "Evidence found, %")


def can_run(system: str) -> bool:
    if system != "mem0-hybrid":
        return True
    from common.mem0_setup import SPACY_MODEL, has_keyword_search

    if not (able := has_keyword_search()):
        print(f"Skipped {system}: it needs fastembed, spaCy and {SPACY_MODEL}.")
    return able


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures recall beside other searches.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="*", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--users", type=int, help="only the first so many of each set")
    parser.add_argument("--keep", type=Path, help="keep lastspoke's databases, to embed only once")
    parser.add_argument("--json", type=Path, help="save the results, merged with those in it")
    parser.add_argument("--plot", type=Path, help="draw them as SVG")
    parser.add_argument("--embedder", help="a hub name or a folder")
    parser.add_argument("--prefixes", nargs=2, default=["", ""], metavar=("QUERY", "PASSAGE"))
    parser.add_argument("--reranker", help="a hub name or a folder")
    parser.add_argument("--weight", type=float, default=1, help="of the reranker's order")
    args = parser.parse_args()
    sets, models = read_sets(args.folder, args.users), read_models(args)
    described = {name: describe(users) for name, users in sets.items()}
    results = read_json(args.json) or {"sets": described, "systems": {}}
    if results["sets"] != described:
        sys.exit(f"{args.json} holds results on other data. Name another file.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for system in filter(can_run, args.only):
            print(f"Measuring {system}", file=sys.stderr)
            results["systems"][system] = {
                "ours": system in OURS,
                "with": own_version() if system in OURS else versions(*PACKAGES[system]),
                "sets": {
                    name: measure_set(system, name, sets[name], folder, models) for name in sets
                },
            }
            write_json(args.json, results)
    report(results)
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
