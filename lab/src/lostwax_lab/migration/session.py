"""One ssh connection to a guest, which is never made again."""

import select
import subprocess
from typing import Self

from lostwax_lab.errors import GuestError
from lostwax_lab.instance import Instance

_END = "lostwax-lab: status"


class Session:
    """A shell for the length of a `with` block. Its variables and jobs last from call to call."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._ssh = subprocess.Popen(
            [*instance.ssh_command(), "sh"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ssh.kill()
        self._ssh.communicate()

    def run(self, script: str, timeout: float = 120) -> str:
        """Returns what the script printed. Its last command must succeed."""
        stdin, stdout = self._ssh.stdin, self._ssh.stdout
        assert stdin
        assert stdout
        if self._ssh.poll() is None:
            stdin.write(f'{{ {script}\n}} < /dev/null 2>&1; echo "{_END} $?"\n'.encode())
        said = ""
        while _END not in said:
            ready, _, _ = select.select([stdout], [], [], timeout)
            if not ready or not (line := stdout.readline()):
                problem = "has ended" if ready else f"was silent for {timeout} s"
                ending = self._instance.console.ending()
                raise GuestError(f"The ssh session {problem} at `{script}`: {said}\n{ending}")
            said += line.decode(errors="replace")
        output, _, status = said.rpartition(_END)
        if int(status):
            raise GuestError(f"`{script}` exited with {int(status)}: {output}")
        return output.strip()
