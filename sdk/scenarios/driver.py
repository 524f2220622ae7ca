"""Drives the Python SDK in the scenarios of cli/tests/e2e/sdks.rs."""

import asyncio
import json
import sys
from datetime import timedelta

import stepwell

worker = stepwell.Worker(
    "jobs",
    concurrency=int(sys.argv[2]) if sys.argv[1] == "worker" else 1,
    environment="test" if sys.argv[3:] == ["test"] else "production",
)


@worker.task("echo")
async def echo(task):
    return task.input


@worker.task("flaky")
def flaky(task):
    if task.attempt > 1:
        return task.progress
    task.set_progress(task.idempotency_key)
    raise stepwell.RetryAfterError("not yet", timedelta(milliseconds=1))


@worker.task("throw")
def throw(task):
    raise RuntimeError("card declined")


@worker.task("refuse")
def refuse(task):
    raise stepwell.NonRetryableError("no such user")


@worker.task("notJson")
def not_json(task):
    return {"a": {1}}


@worker.task("huge")
def huge(task):
    return "x" * 17 * 2**20


@worker.task("hold")
async def hold(task):
    if task.attempt > 1:
        return task.progress
    task.set_progress("held")
    try:
        await asyncio.sleep(task.input / 1000)
    except asyncio.CancelledError:
        print(f"cancelled {task.run_id}", flush=True)
        raise
    return "done"


async def run(workflow, input):
    async with stepwell.AsyncClient() as client:
        return await client.run(workflow, input)


def perform(client, operation, name, value):
    target = stepwell.WorkflowId(name)
    match operation:
        case "run":
            return asyncio.run(run(name, value))
        case "start":
            return client.start("evaluate", value, workflow_id=name, run_timeout=timedelta(minutes=5)).id
        case "result":
            return client.result(target)
        case "signal":
            return client.signal(target, "go", value)
        case "cancel":
            return client.cancel(target, value).workflow_id
        case "approve" | "reject":
            return getattr(client, operation)(client.approvals(client.get(target).id)[0], value).status
        case "list":
            return [run.id for run in client.list_runs(value, workflow=name)]


if sys.argv[1] == "worker":
    worker.run()
else:
    try:
        with stepwell.Client() as client:
            answer = {"ok": perform(client, sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))}
    except stepwell.AlreadyStarted as error:
        answer = {"alreadyStarted": error.run_id}
    except stepwell.RunFailed as error:
        answer = {"runFailed": error.run.status}
    except stepwell.ApiError as error:
        answer = {"refused": error.code}
    print(json.dumps(answer))
