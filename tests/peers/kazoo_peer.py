"""Runs kazoo's recipes on command: each line is "command path arguments", and gets one answer."""

import sys

from kazoo.client import KazooClient

client = KazooClient(hosts=sys.argv[1])
client.start()
held = {}


def answer(command, path, *args):
    if command == "try":
        kind, *patterns = args
        held[path] = getattr(client, kind)(path, "python", extra_lock_patterns=patterns)
        return held[path].acquire(blocking=False)
    if command == "release":
        return held.pop(path).release()
    if command == "add":
        counter = client.Counter(path, support_curator=args[1] == "curator")
        counter += int(args[0])
        return counter.value
    raise ValueError(command)


for line in sys.stdin:
    print(answer(*line.split()), flush=True)
