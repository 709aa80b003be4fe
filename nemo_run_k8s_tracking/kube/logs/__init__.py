"""Container logs.

`selection` says which containers to read, and `session` runs a `container.ContainerLog` for each.
That is a loop around the state machine in `follower`. Its requests are made by `reader`, whose
`cursor` drops what a reconnect replays.
"""
