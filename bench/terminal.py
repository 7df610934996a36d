"""A terminal that nobody looks at, so that progress bars do what they do for a user."""

import contextlib
import os
import termios
import threading


class Terminal:
    def __init__(self) -> None:
        self._reader, self.descriptor = os.openpty()
        termios.tcsetwinsize(self.descriptor, (40, 120))
        self._tail = b""
        self._thread = threading.Thread(target=self._drain, daemon=True)
        self._thread.start()

    def _drain(self) -> None:
        # Reading fails once all writers have closed their ends.
        with contextlib.suppress(OSError):
            while text := os.read(self._reader, 1 << 16):
                self._tail = (self._tail + text)[-4000:]

    def close(self) -> str:
        """Returns the end of what was written."""
        os.close(self.descriptor)
        self._thread.join()
        os.close(self._reader)
        return self._tail.decode(errors="replace")
