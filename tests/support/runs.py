"""Working on a run, and reading what became of it."""


def worked_on(engine, workflow, state=None, **options):
    """Dispatch, do all that is due, and return the id."""
    workflow_id = engine.dispatch(workflow, state, **options)
    engine.run_until_idle()
    return workflow_id


def after_work(engine, workflow_id):
    engine.run_until_idle()
    return engine.workflow_status(workflow_id)


def events_of(engine, workflow_id):
    return [entry.event for entry in engine.workflow_timeline(workflow_id)]


def fates(engine, workflow_id):
    return [(effect.step, effect.fate) for effect in engine.effects(workflow_id)]


def child_of(engine, workflow_id):
    """The latest child that the workflow started."""
    records = [entry.record for entry in engine.workflow_timeline(workflow_id)]
    return [record.child for record in records if getattr(record, "child", None)][-1]


def outcome(engine, workflow, state=None):
    return engine.workflow_status(worked_on(engine, workflow, state))


def positions(engine, workflow_id, step=None):
    """Where steps completed on the current path."""
    return [
        entry.position
        for entry in engine.workflow_timeline(workflow_id)
        if entry.event == "step_completed" and not entry.abandoned and step in (None, entry.step)
    ]
