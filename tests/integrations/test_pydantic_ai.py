from dataclasses import replace

import pytest
from drivers import Check, as_text
from drivers.pydantic_ai import Model, agent, talk
from pydantic import BaseModel
from pydantic_ai import DeferredToolRequests, DeferredToolResults, ModelRetry, Tool
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import AbstractCapability, ProcessHistory, ReinjectSystemPrompt
from support.talk import texts

from lastspoke import Media
from lastspoke.integrations import current_turn
from lastspoke.integrations.pydantic_ai import from_messages, to_messages

pytestmark = pytest.mark.anyio


def without_instructions(messages):
    dumped = ai.ModelMessagesTypeAdapter.dump_python(messages, mode="json")
    return [{key: value for key, value in each.items() if key != "instructions"} for each in dumped]


@pytest.mark.usefixtures("told")
async def test_with_message_history_nothing_is_stored_or_shown_twice(chat):
    made = agent(chat, model := Model(Check(), "Wet.", "Green."), system_prompt="Rhyme.")
    first = await made.run("Weather?")
    second = await made.run("Which suitcase?", message_history=first.all_messages())
    request = as_text(model.requests[-1])
    assert [request.count(each) for each in ("Rhyme.", "Weather?", "Wet.", "Voyager")] == [1] * 4
    assert texts(await chat.transcript()) == ["Weather?", "Wet.", "Which suitcase?", "Green."]
    assert "Voyager" not in repr(second.all_messages())


async def test_history_that_the_caller_brings_is_kept_and_not_learned(chat, memory):
    brought = [ai.ModelRequest.user_text_prompt("Quince?"), ai.ModelResponse([ai.TextPart("A")])]
    await agent(chat, Model("B")).run("Second", message_history=brought)
    assert texts(await chat.messages()) == ["Quince?", "A", "Second", "B"]
    assert "Quince?" not in [hit.text for hit in await memory.user("ada").recall("Quince")]


async def test_an_input_that_comes_at_the_end_of_the_history_is_the_users(chat):
    """As from a browser, which sends it after the result of a tool that it ran."""
    await talk(chat, "Hi", "Hello.")
    ending = [ai.ToolReturnPart("weather", "Sleet", "c"), ai.UserPromptPart("Quinces?")]
    brought = [ai.ModelResponse([ai.ToolCallPart("weather", {}, "c")]), ai.ModelRequest(ending)]
    await agent(chat, Model("Yes.")).run(message_history=brought)
    assert texts(await chat.transcript()) == ["Hi", "Hello.", "Quinces?", "Yes."]


async def test_a_whole_run_survives_the_store(chat):
    class Seat(BaseModel):
        row: int

    def weather(city: str) -> dict:
        if city == "?":
            raise ModelRetry("Which city?")
        return {"sleet": True}

    calls = [ai.ToolCallPart("weather", {"city": each}, f"c{n}") for n, each in enumerate("A?")]
    model = Model(calls, "Not a seat", [ai.ToolCallPart("final_result", {"row": 7})])
    made = agent(chat, model, tools=[weather], output_type=Seat, retries=3)
    result = await made.run(["Look", ai.BinaryContent(b"\xff\x00", media_type="image/png")])

    stored = await chat.messages()
    assert without_instructions(to_messages(stored)) == without_instructions(result.all_messages())
    assert Media("image", "data:image/png;base64,/wA=") in stored[0].parts
    assert [each.parts[0].is_error for each in stored[2:4]] == [False, True]
    assert texts(await chat.transcript()) == ["Look", "Not a seat", '{"row": 7}']
    assert await chat.append(*from_messages(result.all_messages())) == stored[:-1]


async def test_a_stream_is_stored(chat):
    async with agent(chat, Model("Hello.")).run_stream("Hi") as stream:
        assert await stream.get_output() == "Hello."
    assert texts(await chat.messages()) == ["Hi", "Hello."]
    assert len(await chat.checkpoints()) == 1


async def test_a_deferred_call_goes_on_in_the_same_turn_from_the_stored_history(chat):
    def weather(city: str) -> str:
        return "Approved sleet"

    tools, kinds = [Tool(weather, requires_approval=True)], [str, DeferredToolRequests]
    made = agent(chat, Model(Check(), "Wet."), tools=tools, output_type=kinds)
    assert (await made.run("Weather?")).output.approvals
    history, results = (
        to_messages(await chat.messages()),
        DeferredToolResults(approvals={"call_1": True}),
    )
    await made.run(message_history=history, deferred_tool_results=results)
    assert texts(await chat.messages()) == ["Weather?", "", "Approved sleet", "Wet."]
    assert len(await chat.checkpoints()) == 1


async def test_so_it_does_when_another_call_has_run_and_the_user_adds_words(chat):
    async def look() -> str:
        return await current_turn().step("price", lambda key: "Ten")

    async def pay() -> str:
        return await current_turn().step("price", lambda key: "Looked up again")

    model = Model([ai.ToolCallPart(name, {}, name) for name in ("look", "pay")], "Paid.")
    tools, kinds = [look, Tool(pay, requires_approval=True)], [str, DeferredToolRequests]
    made = agent(
        chat, model, ReinjectSystemPrompt(), tools=tools, output_type=kinds, system_prompt="Rhyme."
    )
    await made.run("Buy it")
    history = to_messages(await chat.messages())
    results = DeferredToolResults(approvals={"pay": True})
    await made.run("Go ahead", message_history=history, deferred_tool_results=results)
    assert texts(await chat.messages()) == ["Buy it", "", "Ten", "Ten", "Go ahead", "Paid."]
    assert texts(await chat.transcript()) == ["Buy it", "Go ahead", "Paid."]
    assert as_text(model.requests[-1]).count("Rhyme.") == 1


async def test_what_a_tool_shows_the_model_is_not_taken_for_the_users_words(chat):
    def weather(city: str):
        image = ai.BinaryImage(b"\xff", media_type="image/png")
        return ai.ToolReturn("Fetched", content=["I adore quinces", image])

    made = agent(chat, model := Model(Check(), "Wet.", "Welcome."), tools=[weather])
    result = await made.run("Weather?")
    await made.run("Thanks")
    assert [each[2].parts for each in model.seen[1:]] == [result.all_messages()[2].parts] * 2
    assert texts(await chat.transcript()) == ["Weather?", "Wet.", "Thanks", "Welcome."]
    assert await chat.user.recall("quinces") == []


@pytest.mark.usefixtures("told")
@pytest.mark.parametrize("first", [False, True])
async def test_a_history_processor_brings_no_memory_into_the_store(chat, stored, first):
    await talk(chat, "Hi", "Hello.")
    made = agent(
        chat, model := Model(Check(), "Green."), ProcessHistory(lambda each: each), first=first
    )
    result = await made.run("Which suitcase?")
    assert [as_text(each).count("<memory>") for each in model.requests] == [1, 1]
    assert [as_text(each).count("<briefing>") for each in model.requests] == [1, 1]
    assert not stored("<memory>")
    assert "Voyager" not in repr(result.all_messages())
    assert len(await chat.messages()) == 6


async def test_what_another_capability_adds_for_one_request_is_sent_and_not_stored(chat, stored):
    class Reminder(AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            reminder = ai.ModelRequest.user_text_prompt("Mind the quinces")
            return replace(request_context, messages=[*request_context.messages, reminder])

    await agent(chat, model := Model(Check(), "Wet."), Reminder()).run("Weather?")
    assert [as_text(each).count("quinces") for each in model.requests] == [1, 1]
    assert [as_text(each).count("Weather?") for each in model.requests] == [1, 1]
    assert not stored("quinces")


async def test_one_agent_serves_every_user(memory):
    made = agent(
        lambda ctx: memory.conversation("main", user=ctx.deps), Model("Hi Ada.", "Hi Bob.")
    )
    for name in ("ada", "bob"):
        await made.run(f"I am {name}", deps=name)
    assert texts(await memory.conversation("main", user="bob").messages()) == [
        "I am bob",
        "Hi Bob.",
    ]


async def test_claude_gets_only_this_turns_thinking(chat):
    model = Model(Check("a", "old"), "Wet.", Check("b", "new"), "Dry.", name="claude-any")
    for text in ("Today?", "Tomorrow?"):
        await agent(chat, model).run(text)
    request = as_text(model.requests[-1])
    assert ('"old"' in request, '"new"' in request, request.count('"a"')) == (False, True, 2)
