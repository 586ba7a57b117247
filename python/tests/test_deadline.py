import asyncio
import pickle

import pytest
from aiohttp import web

from rollcage import GroupId, Timeout, _deadline
from rollcage._deadline import Deadline
from rollcage._http import Server


@pytest.mark.parametrize("parts", [40, 0])
def test_a_deadline_ends_a_silence_and_not_a_reply_that_is_arriving(parts, monkeypatch):
    monkeypatch.setattr(_deadline, "GRACE_S", 1.0)

    async def drip(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(parts):
            await response.write(b" ")
            await asyncio.sleep(0.05)
        await asyncio.sleep(0 if parts else 3)
        await response.write_eof(b"7")
        return response

    async def ask():
        app = web.Application()
        app.router.add_get("/", drip)
        runner = web.AppRunner(app, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        deadline = Deadline(-1)
        try:
            server = Server(f"http://127.0.0.1:{runner.addresses[0][1]}", "key", 0)
            return await deadline.bound(server.call("/"), lambda: deadline.missed("it is silent"))
        except Timeout as error:
            return str(error)
        finally:
            await runner.cleanup()

    assert asyncio.run(ask()) == (7 if parts else "after 0 s, it is silent")


def test_an_id_is_saved_as_plain_text():
    assert type(pickle.loads(pickle.dumps(GroupId("g")))) is str
