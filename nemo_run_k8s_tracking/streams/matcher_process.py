"""The process behind `matcher.Matcher`. It runs as a script, with the standard library alone."""

import marshal
import re
import signal
import sys

MISS, MATCH, EXCLUDED = range(3)  # as in `matcher.Verdict`


def judge(text: str, grep: list[re.Pattern[str]], exclude: list[re.Pattern[str]]) -> int:
    for pattern in exclude:
        if pattern.search(text):
            return EXCLUDED
    for pattern in grep:
        if pattern.search(text):
            return MATCH
    return MISS if grep else MATCH


def main(seconds_for_a_line: int) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # The alarm ends it, even if its parent is gone.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        grep, exclude, lines = marshal.load(sys.stdin.buffer)
        grep = list(map(re.compile, grep))
        exclude = list(map(re.compile, exclude))
        verdicts = bytearray()
        for line in lines:
            signal.alarm(seconds_for_a_line)
            verdicts.append(judge(line.decode(errors="replace").removesuffix("\n"), grep, exclude))
        signal.alarm(0)
        sys.stdout.buffer.write(marshal.dumps(bytes(verdicts)))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))
