"""Syslog daemons on sockets of a test's own. Nothing here touches the machine's."""

import contextlib
import json
import os
import shutil
import socket
import subprocess

from support.world import eventually, need


def forwarding_to(path):
    return f'audit-forward = "syslog"\naudit-socket = "{path}"\n'


class Rsyslog:
    def __init__(self, world, path):
        program = need(shutil.which("rsyslogd", path=f"{os.environ['PATH']}:/usr/sbin"), "rsyslogd")
        self.path, self._output = path, world.folder / f"{path.name}.txt"
        config = world.write(
            world.folder / f"{path.name}.conf",
            f"""
            module(load="imuxsock" SysSock.Use="off")
            input(type="imuxsock" Socket="{path}")
            template(name="t" type="string" string="%syslogfacility-text% %syslogseverity-text% %programname%%msg%\\n")
            action(type="omfile" file="{self._output}" template="t")
            """,
        )
        self.process = world.spawn([program, "-n", "-iNONE", "-f", config], stderr=subprocess.DEVNULL)
        eventually(path.exists)

    def messages(self):
        """Each as its facility, severity, tag and record."""
        lines = self._output.read_text().split("\n")[:-1] if self._output.exists() else []
        return [(*words[:3], json.loads(words[3])) for words in (line.split(" ", 3) for line in lines)]

    def records(self):
        return [message[3] for message in self.messages()]


def listening(path, kind=socket.SOCK_DGRAM):
    """A daemon that takes nothing until it is asked to."""
    daemon = socket.socket(socket.AF_UNIX, kind)
    daemon.bind(str(path))
    if kind == socket.SOCK_STREAM:
        daemon.listen()
    return daemon


def received(daemon):
    records = []
    with contextlib.suppress(BlockingIOError):
        while True:
            records.append(json.loads(daemon.recv(65536, socket.MSG_DONTWAIT).partition(b"]: ")[2]))
    return records
