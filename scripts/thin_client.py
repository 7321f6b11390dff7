"""Usage: RBI_TOKEN=... python thin_client.py HOST:PORT GAME"""

import os
import sys
from contextlib import suppress

import gymnasium

import rbi

env = gymnasium.make(sys.argv[2])
with rbi.Client(sys.argv[1], os.environ["RBI_TOKEN"]) as client, suppress(rbi.RunFinished):
    while True:
        client.start(*env.reset())
        while client.report(*env.step(client.act())):
            pass
