"""Several jobs as one: the tasks of an experiment, of which some may be still to come."""
