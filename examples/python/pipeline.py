"""Brings a cluster up with Temporal's own SDK, and cancels the run if the pipeline stops.

pip install -r requirements.txt
slipway schema bring-up > bring-up.json
python pipeline.py bring-up.json NAME KUBECONFIG_ON_THE_WORKER [MIN_GPU_NODES]
"""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

import jsonschema
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import CancelledError
from temporalio.service import RPCError

POLL_SECONDS = 1


async def show_progress(run: WorkflowHandle) -> None:
    shown = set()
    while True:
        try:
            steps = (await run.query("progress"))["steps"]
        except RPCError:
            # No Temporal worker responds now. The run continues when one does.
            steps = []
        lines = {f"{step['title']}: {step.get('waitingFor', step['state'])}" for step in steps}
        for line in sorted(lines - shown):
            print(line, flush=True)
        shown = lines
        await asyncio.sleep(POLL_SECONDS)


async def main(schema_file: str, name: str, kubeconfig: str, min_nodes: str = "1") -> int:
    bring_up = {
        "cluster": {"name": name, "kubeconfig": kubeconfig},
        "devicePlugin": {"minNodes": int(min_nodes)},
    }
    try:
        jsonschema.validate(bring_up, json.loads(Path(schema_file).read_text(encoding="utf-8")))
    except jsonschema.ValidationError as error:
        print(f"{error.json_path}: {error.message}", file=sys.stderr)
        return 2

    stopped = asyncio.Event()
    for stop in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(stop, stopped.set)

    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"))
    run = await client.start_workflow(
        "bringUp",
        bring_up,
        id=f"bring-up-{name}",
        task_queue="slipway",
        # A pipeline that runs again joins the run in flight.
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
    )

    async def cancel_when_stopped() -> None:
        await stopped.wait()
        await run.cancel()

    helpers = [asyncio.create_task(show_progress(run)), asyncio.create_task(cancel_when_stopped())]
    try:
        print((await run.result())["summary"])
        return 0
    except WorkflowFailureError as error:
        is_cancelled = isinstance(error.cause, CancelledError)
        print("Cancelled" if is_cancelled else error.cause, file=sys.stderr)
        return 130 if is_cancelled else 1
    finally:
        for helper in helpers:
            helper.cancel()


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
