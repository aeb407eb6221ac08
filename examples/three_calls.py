"""Three calls by one invented customer. The third knows the first two.

python examples/three_calls.py               # with a scripted model
python examples/three_calls.py openai:NAME   # or anthropic:NAME
"""

import sys
import tempfile
from pathlib import Path

from lastspoke import Memory, Profile, ScriptedModel

CALLS = [
    "Hello, I'm Priya. My espresso machine, a Lumo 3, leaks from the bottom.",
    "The new gasket stopped the leak. From now on please email me, don't phone.",
    "It's me again. It has started dripping. What did we do last time?",
]
PROFILE = Profile(prompt="Keep the customer's name, products, open problems and preferences.")


def scripted() -> ScriptedModel:
    """For each call, the agent's reply and then the new profile."""
    return ScriptedModel(
        "Sorry, Priya. I'll send you a new gasket today.",
        "Priya owns a Lumo 3 that leaks. A new gasket is on its way.",
        "Good to hear. Email it is.",
        "Priya owns a Lumo 3. A new gasket fixed its leak. Prefers email to phone.",
        "We changed the gasket of your Lumo 3, Priya. I'll email you a repair label.",
        "Priya's Lumo 3 drips again after a new gasket. Repair is open. Prefers email to phone.",
    )


def take_call(memory: Memory, words: str) -> None:
    chat = memory.conversation(user="+15555550123", system="You are a support agent. Be brief.")
    with chat.turn(words) as turn:
        context = turn.context()
        print(f"\nThe agent is told:\n{context.messages[0].text}\n")
        print(f"Customer: {words}")
        print(f"Agent: {turn.reply(memory.model.complete(context)).text}")
    chat.end()


def main() -> None:
    model = sys.argv[1] if sys.argv[1:] else scripted()
    with tempfile.TemporaryDirectory() as folder:
        for number, words in enumerate(CALLS, 1):
            print(f"\n--- Call {number} ---")
            # A new memory for each call, as after a restart.
            path = Path(folder, "calls.db")
            with Memory(path, model=model, profile=PROFILE, reflection=False) as memory:
                take_call(memory, words)
                memory.flush()


if __name__ == "__main__":
    main()
