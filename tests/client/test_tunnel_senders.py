import asyncio
import inspect

from clustermgr.client.inside.sessions import alongside


def test_a_sender_is_ended_even_if_the_tunnel_ends_at_once():
    """Or Python prints "coroutine was never awaited" into the user's terminal."""
    sender = asyncio.sleep(60)

    async def end_at_once():
        async with alongside(sender):
            pass

    asyncio.run(end_at_once())
    assert inspect.getcoroutinestate(sender) == inspect.CORO_CLOSED
