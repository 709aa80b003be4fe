# recorder: every job's state and log through the recorder (charts/recorder), and nothing else.
# read-only: pods, their container logs and events. States are inferred, unless SkyPilot's server answers.
# full: also pods/exec, which gives true states, exact logs and cancel; and the recorder.
#       Its holder can run any command in any pod in scope. See docs/permissions.md.
level: read-only

# namespace: the release's namespace. cluster: every namespace.
scope: namespace

# Also PyTorchJobs and TrainJobs: reading them, and at the full level deleting them, which is their cancel.
kubeflow: false

# Who gets it. At least one is needed.
users: []
groups: []
serviceAccounts: [] # each {name: ..., namespace: ...}; the namespace defaults to the release's
