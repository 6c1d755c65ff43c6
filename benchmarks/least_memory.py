"""The anonymous memory of a host, a fork server and a kernel that hold none of hames's own code."""

import subprocess
import sys
import time

import measure

BOTH = "import asyncio, ctypes, json, os, pathlib, subprocess, sys, time, msgspec"
HOST = f"{BOTH}, argparse, hashlib, sqlite3, httptools; asyncio.run(asyncio.sleep(60))"
SERVER = f"""{BOTH}, gc, cloudpickle
async def kernel():
    subprocess.run(["true"])
    await asyncio.sleep(60)
gc.freeze()
time.sleep(60) if os.fork() else asyncio.run(kernel())
"""


def main():
    measure.adopt_orphans()
    try:
        for code in (HOST, SERVER):
            subprocess.Popen([sys.executable, "-I", "-c", code])
        time.sleep(2)
        if len(measure.descendants()) != 3:
            sys.exit("The three processes did not start.")
        held = measure.figure(measure.memory("Pss_Anon"), "MB")
    finally:
        measure.end_descendants()
    measure.table(["measure", "result"], [["Python and the libraries alone", held]])


if __name__ == "__main__":
    main()
