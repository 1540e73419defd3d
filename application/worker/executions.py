"""Making a job of an attempt, and asking its run what has become of that attempt."""

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.definition.handlers import Binding
from sagafold.domain.definition.plan import ForEach
from sagafold.domain.effects.effect import WHOLE, Effect
from sagafold.domain.fold.sites import merged_keys
from sagafold.domain.run import Execution, Run
from sagafold.domain.steps.attempts import runs_alone
from sagafold.worker.held import HeldRun
from sagafold.worker.job import Job, JobOwner
from sagafold.worker.registry import Registry
from sagafold.worker.shared_state import SharedState
from sagafold.worker.transactional import enclose


def build_job(
    owner: JobOwner,
    code: Registry,
    binding: Binding,
    held: HeldRun,
    saga: WorkflowAggregate,
    execution: Execution,
) -> Job:
    """The job for the attempt that has just been started."""
    run, call = saga.run, execution.call
    plan, effect = run.plan, run.ledger[execution.effect]
    site, is_undo = effect.site, execution.purpose == "undo"
    job = Job(
        owner=owner,
        binding=binding,
        model=code.model(plan),
        limits=run.limits,
        workflow=plan.name,
        workflow_id=saga.id,
        run_id=run.id,
        tags=run.origin.tags,
        trace=run.origin.trace,
        step=site.name,
        step_index=site.step,
        role="undo" if is_undo and site.role != "hook" else site.role,
        purpose=execution.purpose,
        effect=effect.id,
        site=None if effect.terms.pure else site,
        generation=effect.generation,
        code=code.id,
        part=None if site.part == WHOLE else site.part,
        call=call,
        execution_id=execution.id,
        started=execution.running,
        attempt=execution.attempt,
        key=run.key_of(execution),
        timeout_at=execution.timeout_at,
        checkpoint=run.checkpoints.get(execution.id),
        alone=runs_alone(execution),
    )
    if job.binding.transaction:
        enclose(job, has_crashed=bool(execution.crashed))
    if job.model and site.role == "item" and site.step < len(plan.steps):
        step = plan.steps[site.step]
        job.results_key = (
            step.result_key if isinstance(step, ForEach) and not step.reducer else None
        )
    if job.role == "branch":
        job.merged = merged_keys(run, site)
    if is_undo:
        _give_snapshot(job, held, saga, effect)
    elif site.items_key:
        _give_item(job, held, saga, effect.base, effect.base, site.items_key)
    else:
        job.state = run.history.state_at(effect.base)
    return job


def _give_snapshot(job: Job, held: HeldRun, saga: WorkflowAggregate, effect: Effect) -> None:
    site, result = effect.site, effect.result
    if site.role != "hook":
        job.step_key = saga.run.key(effect)
    if site.items_key:
        mark = result.mark if result else effect.base
        _give_item(job, held, saga, mark, effect.base, site.items_key)
        job.item_result = result.value if result else None
    else:
        job.state = saga.snapshot_of(effect)


def _give_item(
    job: Job, held: HeldRun, saga: WorkflowAggregate, mark: int, base: int, key: str
) -> None:
    history = saga.run.history
    assert job.part is not None
    job.shared = shared_state(held, saga.run, mark)
    job.state = job.shared.state
    source = job.state if base == mark else history.state_at(base)
    job.item = saga.items(source, key)[job.part]
    job.items_key = key if source[key] == job.state.get(key) else None


def shared_state(held: HeldRun, run: Run, mark: int) -> SharedState:
    history, shared = run.history, held.shared
    place = run.round, mark
    if shared is None or shared[0] != place or history.defaults.keys() - shared[1].state.keys():
        shared = held.shared = (place, SharedState(history.state_at(mark)))
    return shared[1]


def is_live(run: Run, job: Job) -> bool:
    """Whether the run still shows this attempt as running."""
    execution = run.executions.get(job.execution_id)
    return execution is not None and execution.running == job.started


def is_wanted(run: Run, job: Job) -> bool:
    """Whether the run has a use for the job's result. It always has for an undo's."""
    if job.purpose != "run" or job.started > run.version:
        return True
    return is_live(run, job) and run.wants(run.ledger[job.effect])


def is_in_group(run: Run) -> bool:
    return len(run.visits) > 1 or any(visit.size > 1 for visit in run.visits.values())
