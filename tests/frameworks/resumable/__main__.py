"""A backend with one conversation: `python -m tests.frameworks.resumable APP FOLDER ON_PAUSE`.

Each module here has `advance`, which starts the conversation or resumes it. That returns what the run is
suspended for, or else what the model was told of each call. This prints it, and then idles as a server would.
"""

import asyncio
import importlib
import json
import signal
import sys
from contextlib import suppress
from pathlib import Path

from toolfleet import AsyncFleet


async def serve(app, folder, on_pause):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    advance = importlib.import_module(f"tests.frameworks.resumable.{app}").advance
    calls = [("call_1", "refund", {"order_id": "A-1", "amount": 250})]
    with suppress(asyncio.CancelledError):
        async with AsyncFleet() as fleet:
            print(json.dumps(await advance(fleet, Path(folder), calls, on_pause=on_pause)), flush=True)
            await asyncio.Event().wait()


asyncio.run(serve(*sys.argv[1:]))
