"""The process behind `matcher.Matcher`. It runs as a script, with the standard library alone."""

import marshal
import re
import signal
import sys


def main(seconds_for_a_line: int) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # The alarm ends it, even if its parent is gone.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        text, flags, lines = marshal.load(sys.stdin.buffer)
        pattern = re.compile(text, flags)
        found = []
        for line in lines:
            signal.alarm(seconds_for_a_line)
            found.append(bool(pattern.search(line.decode(errors="replace").removesuffix("\n"))))
        signal.alarm(0)
        sys.stdout.buffer.write(marshal.dumps(found))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))
