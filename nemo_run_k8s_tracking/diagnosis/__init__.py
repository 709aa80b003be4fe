"""Why a job failed, and how far it got, from the text of its log. No I/O.

    excerpt.py      keeps the parts of a log that can matter, in bounded memory
    events.py       turns one node's lines into errors and exits; `tracebacks.py` reads the errors
    signatures.py   says what an error is, and whether it is only the consequence of another
    processes.py    says how each process ended, and drops what was survived
    roster.py       gathers the processes of all nodes
    verdict.py      picks the one where it began; `faults.py`, among several that failed
    outcome.py      puts Kubernetes' evidence and the job's state before all of that

Apart from those, `progress.py` reads a trainer's steps, `stalls.py` judges a silence by them, and
`stacks.py` groups py-spy's dumps. No rule compares the clocks of two nodes.
"""
