"""An article that goes round a review until it is accepted. Each pass posts a preview.

One bad note garbles the text, and the loop runs out of passes. The repair is a rewind to the
moment that note came in, with a patch that corrects it: the garbled previews are taken down, the
good ones stay, and the review goes on from there.

    python examples/review_loop.py
"""

from typing import Any
from uuid import UUID

from sagafold import Engine, Workflow, context

State = dict[str, Any]


class Site:
    """Stands in for a publishing system. A repeated key changes nothing."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.previews: dict[str | None, str] = {}
        self.published: dict[str | None, str] = {}

    def view(self) -> dict[str, list[str]]:
        return {"previews": [*self.previews.values()], "published": [*self.published.values()]}


site = Site()


def post_preview(state: State) -> None:
    site.previews[context().idempotency_key] = state["text"]


def remove_preview(state: State) -> None:
    site.previews.pop(context().step_idempotency_key, None)


def revise(state: State) -> State:
    return {"text": state["text"].replace(state["note"]["replace"], state["note"]["with"])}


def publish(state: State) -> None:
    site.published[context().idempotency_key] = state["text"]


def retract(state: State) -> None:
    site.published.pop(context().step_idempotency_key, None)


def is_accepted(state: State) -> bool:
    return bool(state["note"].get("accepted"))


review = (
    Workflow("review")
    .then(post_preview)
    .compensate_with(remove_preview, if_uncertain=True)
    .wait_for_signal("note", result_key="note")
    .then(revise, when=lambda state: not is_accepted(state))
)

article = (
    Workflow("article")
    .repeat_until(review, is_accepted, max_passes=4)
    .then(publish)
    .compensate_with(retract, if_uncertain=True)
)

DRAFT = {"text": "The total is 12."}


def send_note(engine: Engine, workflow_id: UUID, note: State) -> None:
    engine.signal(workflow_id, "note", note, actor="editor")
    engine.run_until_idle()


def main() -> None:
    with Engine("memory://", workflows=[article]) as engine:
        workflow_id = engine.dispatch(article, DRAFT)
        for old, new in [(".", " euros."), ("s", ", with tax"), ("total", "sum"), ("12", "13")]:
            send_note(engine, workflow_id, {"replace": old, "with": new})
        status = engine.workflow_status(workflow_id)
        print(f"{status.status}: {status.error_message}")
        print("previews:", site.view()["previews"])

        timeline = engine.workflow_timeline(workflow_id)
        notes = [e for e in timeline if e.event == "step_completed" and e.step == "note"]
        engine.rewind_workflow(
            workflow_id,
            position=notes[1].position,
            patch={"note": {"replace": ".", "with": ", with tax."}},
            compensate=True,
            actor="on-call",
            reason="the second note matched the wrong text",
        )
        engine.run_until_idle()
        print("After the rewind, previews:", site.view()["previews"])

        send_note(engine, workflow_id, {"accepted": True})
        status = engine.workflow_status(workflow_id)
        print(f"{status.status}: published {site.view()['published']}")


if __name__ == "__main__":
    main()
