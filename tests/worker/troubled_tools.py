"""Tools that crash, block, hang, compute and fork, and the neighbours that must not suffer from it."""

import asyncio
import ctypes
import gc
import logging
import multiprocessing
import os
import re
import socket
import time
from pathlib import Path

from tests.tools import add, call, echo, note
from toolfleet import Fleet, Registry, ToolAuth, ToolCredential, tool

_files = {}


async def _appears(path):
    """One task polls for all who wait, since there may be thousands."""

    async def poll():
        while not Path(path).exists():
            await asyncio.sleep(0.02)

    if path not in _files:
        _files[path] = asyncio.create_task(poll())
    await asyncio.shield(_files[path])


async def wait(until: str, tag: str = "wait"):
    note(f"{tag} {os.getpid()}")
    await _appears(until)
    return os.getpid()


def wait_sync(until: str, tag: str = "wait"):
    note(f"{tag} {os.getpid()}")
    while not Path(until).exists():
        time.sleep(0.02)
    return os.getpid()


async def pay(ctx, after: str):
    note(f"pay {ctx.idempotency_key}")
    await _appears(after)
    await asyncio.sleep(0.25)


def compute(seconds: float, sleep: float = 0):
    time.sleep(sleep)
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))
    return os.getpid()


def segfault():
    note(f"segfault {os.getpid()}")
    ctypes.string_at(0)


async def segfault_async():
    segfault()


async def segfault_in_executor():
    await asyncio.to_thread(segfault)


async def crashing_policy(name, args):
    segfault()


def slow_policy(name, args):
    wait_sync(args["until"] + ".judged", tag="judging")
    return "approve"


def keep_gil(how: str):
    note(f"keep_gil {os.getpid()}")
    if how == "asleep":
        ctypes.PyDLL(None).system(b"sleep 15")
    else:
        re.match(r"(a+)+$", "a" * 64 + "b")


async def block_on_socket():
    silent, _other = socket.socketpair()
    while True:
        try:
            silent.recv(1)  # The line that blocks.
        except Exception:
            continue


async def block_for(seconds: float, then_touch: str):
    Path(then_touch).touch()
    time.sleep(seconds)


async def block_for_good():
    while True:
        try:
            time.sleep(60)
        except BaseException:
            continue


def hang():
    note(f"hang {os.getpid()}")
    time.sleep(3600)


async def use_sync_fleet():
    return Fleet().run([call("echo", value=1)])[0].value


def terminate_child():
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[3600])
    child.start()
    child.terminate()
    child.join()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(time.sleep, [3600])
    return child.exitcode


_kept = []


def grow(megabytes: int):
    _kept.append(b"x" * (megabytes << 20))
    return os.getpid()


def _log_header(header):
    logging.getLogger("shop").warning("sending %s", header)


def log_in_child(auth_headers):
    _log_header(f"from a child {auth_headers}")


async def log_elsewhere(auth_headers):
    async def fail():
        raise RuntimeError(f"from a task {auth_headers}")

    await asyncio.get_running_loop().run_in_executor(None, _log_header, f"from an executor {auth_headers}")
    await asyncio.wait([asyncio.create_task(fail())])


async def collect_garbage():
    gc.collect()


AUTH = ToolAuth("bearer", credential_provider=lambda ctx: ToolCredential("bearer", token="s3cret-token"))

registry = Registry(
    [
        *(echo, add, wait, wait_sync, pay, compute, keep_gil, hang, grow, segfault_async),
        *(block_on_socket, block_for, block_for_good, use_sync_fleet, terminate_child, collect_garbage),
        tool(segfault, idempotent=True),
        tool(segfault_in_executor, idempotent=True),
        tool(echo, name="crashes_in_policy", approver=crashing_policy),
        tool(wait, name="wait_after_policy", approver=slow_policy),
        tool(wait, name="wait_again", idempotent=True),
        tool(wait_sync, name="wait_sync_again", idempotent=True),
        tool(hang, name="hang_alone", concurrency=1),
        tool(terminate_child, name="terminate_in_child", process=True),
        tool(log_in_child, process=True, auth=AUTH),
        tool(log_elsewhere, auth=AUTH),
    ]
)
