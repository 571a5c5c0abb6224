"""Several devices and several processes, all on this machine's CPU."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def run_together(*argument_lists):
    script, environment = Path(__file__).with_name("sharded_run.py"), os.environ | {"JAX_PLATFORMS": "cpu"}
    processes = [
        subprocess.Popen([sys.executable, script, *arguments], env=environment, stderr=subprocess.PIPE, text=True)
        for arguments in argument_lists
    ]
    try:
        for process in processes:
            errors = process.communicate(timeout=900)[1]
            assert process.returncode == 0, errors[-3000:]
    finally:
        for process in processes:
            process.kill()


def test_rows_stay_on_their_devices_and_Cs_may_be_sharded():
    run_together(["devices"])


def test_two_processes_load_their_own_rows_and_agree():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    run_together(["0", port], ["1", port])
