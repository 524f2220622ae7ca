"""Sends what others' libraries make: to a signed webhook, an open one, and the API. Prints messages for NATS."""

import json
import sys
import urllib.request
from datetime import UTC, datetime

from cloudevents.core.bindings.http import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent
from standardwebhooks import Webhook

signed_url, open_url, events_url, key = sys.argv[1:]
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(url, headers, body):
    with opener.open(urllib.request.Request(url, body, headers)) as answer:
        return json.load(answer)


def event(name, data, **attributes):
    return CloudEvent(
        {"type": "com.example.ping", "source": "/tests", "id": name, "subject": "é 1%", **attributes}, data
    )


body, now = '{"text":   "é"}', datetime.now(UTC)
headers = {
    "content-type": "application/json",
    "webhook-id": "msg_1",
    "webhook-timestamp": str(int(now.timestamp())),
    "webhook-signature": Webhook("whsec_c2VjcmV0IGtleQ==").sign("msg_1", now, body),
}
answers = {"signed": post(signed_url, headers, body.encode()), "webhook": [], "nats": []}

for encode in (to_binary_event, to_structured_event):
    mode = encode.__name__
    for data, kind in (({"n": 1}, "application/json"), (b"\x00\xff", "application/octet-stream")):
        message = encode(event(mode + kind, data, datacontenttype=kind))
        answers["webhook"].append(post(open_url, message.headers, message.body))
    message = encode(event(mode + " http", {"n": 2}, datacontenttype="application/json"))
    for _ in range(2):
        post(events_url, {**message.headers, "authorization": f"Bearer {key}"}, message.body)
    message = encode(event(mode + " nats", {"n": 3}))
    answers["nats"].append({"headers": message.headers, "body": message.body.decode()})

print(json.dumps(answers))
