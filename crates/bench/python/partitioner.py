"""Times a join and a leave in a fleet of kazoo's SetPartitioners, each with a client of its own.

Arguments: hosts, path, shards, members, rounds, and the partitioner's wait in seconds. Each round prints
the milliseconds and the number of shards restarted, for the join and then for the leave.
"""

import sys
import threading
import time

from kazoo.client import KazooClient

hosts, path = sys.argv[1:3]
shards, members, rounds = map(int, sys.argv[3:6])
wait = float(sys.argv[6])

changed = threading.Condition()
working = {}
starts = 0


class Member(threading.Thread):
    def __init__(self, name):
        super().__init__(name=name, daemon=True)
        self.client = KazooClient(hosts=hosts, timeout=30)
        self.client.start()
        self.wake = self.client.handler.event_object()
        self.is_leaving = False

    def run(self):
        partitioner = self.client.SetPartitioner(
            path, range(shards), identifier=self.name, time_boundary=wait, state_change_event=self.wake
        )
        while not self.is_leaving and not partitioner.failed:
            if partitioner.release:
                self.work_on([])
                partitioner.release_set()
            elif partitioner.acquired:
                self.work_on(list(partitioner))
            self.wake.wait()
            self.wake.clear()
        self.work_on([])
        partitioner.finish()

    def work_on(self, partitions):
        global starts
        with changed:
            starts += len(set(partitions) - set(working.get(self.name, [])))
            working[self.name] = partitions
            changed.notify()

    def leave(self):
        self.is_leaving = True
        self.wake.set()


def settle(change, fleet):
    def is_settled():
        counts = [len(working.get(member.name, [])) for member in fleet]
        return sum(counts) == shards and max(counts) - min(counts) <= 1

    began, before = time.monotonic(), starts
    change()
    with changed:
        if not changed.wait_for(is_settled, timeout=300):
            sys.exit("kazoo's fleet did not settle")
        return (time.monotonic() - began) * 1000, starts - before


fleet = [Member(f"member-{index}") for index in range(members)]
settle(lambda: [member.start() for member in fleet], fleet)
for index in range(rounds):
    newcomer, leaver = Member(f"member-{members + index}"), fleet[0]
    join = settle(newcomer.start, fleet + [newcomer])
    fleet = fleet[1:] + [newcomer]
    print(*join, *settle(leaver.leave, fleet), flush=True)
