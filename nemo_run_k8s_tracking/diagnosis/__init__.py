"""Why a job failed, and how far it got, from the text of its log. No I/O."""
