"""Makes a topicbus process unable to read any other's environment, as macOS does for system programs."""

import psutil

from topicbus_shared.journal import ownership
from topicbus_shared.process import markers


def emulate():
    def refuse(process):
        raise psutil.AccessDenied(process.pid)

    psutil.Process.environ = refuse
    markers.HIDES_ENVIRONMENTS = True
    ownership._TRACK_INTERVAL_S = 0.1
