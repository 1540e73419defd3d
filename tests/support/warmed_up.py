"""Imported by the process that tests fork from, so that no fork repeats a first call's work."""

import gc

from sagafold import Engine, Workflow

with Engine("memory://") as engine:
    run = engine.dispatch(Workflow("warm").wait_for_signal("go"))
    engine.signal(run, "go")
    engine.workflow_status(run)
    engine.list_workflows()

# A fork that collected these would copy every page that holds one.
gc.freeze()
