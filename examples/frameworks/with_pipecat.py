"""A Pipecat pipeline that remembers you from one run to the next. Each argument is typed to it.

    python examples/frameworks/with_pipecat.py NAME "I am allergic to walnuts"
    python examples/frameworks/with_pipecat.py NAME "Suggest a dessert"

It needs the `pipecat` extra and OPENAI_API_KEY. For a voice, add a transport and speech services,
as you would without memory.
"""

import asyncio
import sys

from pipecat.frames.frames import EndFrame, LLMMessagesAppendFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.services.llm_service import FunctionCallParams
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.workers.runner import WorkerRunner

from lastspoke import AsyncMemory
from lastspoke.integrations.pipecat import MemoryProcessor


async def menu(params: FunctionCallParams) -> None:
    """Today's desserts."""
    await params.result_callback("Walnut tart, lemon sorbet")


async def main(model: str, *lines: str) -> None:
    settings = OpenAILLMService.Settings(model=model, system_instruction="Be a waiter.")
    user, assistant = aggregators = LLMContextAggregatorPair(LLMContext(tools=[menu]))
    typed = (LLMMessagesAppendFrame([{"role": "user", "content": each}], True) for each in lines)

    async with AsyncMemory("waiter.db") as memory:
        chat = memory.conversation(user="me")
        llm = MemoryProcessor(chat, aggregators, OpenAILLMService(settings=settings))
        worker = PipelineWorker(Pipeline([user, llm, assistant]))

        @assistant.event_handler("on_assistant_turn_stopped")
        async def on_reply(aggregator, reply):
            if reply.content:
                print(reply.content)
                await worker.queue_frame(next(typed, EndFrame()))

        await worker.queue_frame(next(typed, EndFrame()))
        runner = WorkerRunner()
        await runner.add_workers(worker)
        await runner.run()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
