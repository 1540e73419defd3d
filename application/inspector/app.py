"""The routes, and the pages that only read."""

from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlencode

from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from sagafold.api.arguments import run_id_of
from sagafold.domain.errors import InvalidArgument, SagafoldError, StoreError, WorkflowNotFound
from sagafold.engine import Engine
from sagafold.inspector.access import Authorize
from sagafold.inspector.assets import asset
from sagafold.inspector.formats import spell
from sagafold.inspector.forms import store_words
from sagafold.inspector.guard import LOOPBACK, Guard, host_names
from sagafold.inspector.histories import Histories
from sagafold.inspector.list_page import effects_page, list_page
from sagafold.inspector.overview import attention_page, system_page
from sagafold.inspector.query import Query
from sagafold.inspector.rendering import Renderer, root_of
from sagafold.inspector.search import search
from sagafold.inspector.steering import Steering, with_form
from sagafold.inspector.workflow_page import entry_at, standing, workflow_page

_FOLDED_AT_ONCE = 5000
"""A longer run opens from its snapshot, and its history follows in the first refresh."""


def create_app(
    engine: Engine,
    *,
    authorize: Authorize,
    allowed_hosts: Iterable[str] = LOOPBACK,
    app: str | None = None,
) -> Starlette:
    """The inspector as an ASGI app, to serve alone or to mount under any prefix.

    `authorize` is asked about every request. `app` is the `module:engine` to put in the commands
    that the pages show, which a host needs. From an `AsyncEngine`, pass its `.engine`.
    """
    if not isinstance(engine, Engine):
        raise InvalidArgument(f"the inspector needs an Engine, not a {type(engine).__name__}")
    if not callable(authorize):
        raise InvalidArgument("authorize must be a function of the request that returns an Access")
    histories, renderer = Histories(engine), Renderer(engine)
    pages = _Pages(engine, histories, renderer)
    steering = Steering(engine, histories, renderer, store_words(engine, app))
    return Starlette(
        routes=[
            Route("/", pages.runs),
            Route("/attention", pages.attention),
            Route("/effects", pages.effects),
            Route("/system", pages.system),
            Route("/find", pages.find),
            Route("/bulk/{verb}", with_form(steering.many), methods=["GET", "POST"]),
            Route("/workflows/{id}", pages.workflow),
            Route("/workflows/{id}/state", pages.state),
            Route("/workflows/{id}/{verb}", with_form(steering.one), methods=["GET", "POST"]),
            Route("/static/{edition}/{name}", asset),
        ],
        middleware=[Middleware(Guard, host_names(allowed_hosts), authorize)],
        exception_handlers={SagafoldError: pages.error},
    )


class _Pages:
    def __init__(self, engine: Engine, histories: Histories, renderer: Renderer) -> None:
        self._engine, self._histories, self._render = engine, histories, renderer.page

    def runs(self, request: Request) -> Response:
        return self._render(request, "list", list_page(self._engine, Query(request.query_params)))

    def attention(self, request: Request) -> Response:
        return self._render(request, "attention", attention_page(self._engine))

    def effects(self, request: Request) -> Response:
        page = effects_page(self._engine, Query(request.query_params))
        return self._render(request, "effects", page)

    def system(self, request: Request) -> Response:
        return self._render(request, "system", system_page(self._engine))

    def find(self, request: Request) -> Response:
        return self._found(request, request.query_params.get("q", ""), {})

    def _found(self, request: Request, text: str, kept: dict[str, str]) -> Response:
        runs = search(self._engine, text)
        if len(runs) == 1:
            address = f"{root_of(request)}/workflows/{runs[0].workflow_id}"
            return RedirectResponse(f"{address}?{urlencode(kept)}" if kept else address, 303)
        if not runs and "=" in text and not text.strip().startswith("key:"):
            tag = urlencode({"tag": text.strip().removeprefix("tag:")})
            return RedirectResponse(f"{root_of(request)}/?{tag}", 303)
        if not runs:
            raise WorkflowNotFound(f"no run has {text!r:.80} as its dispatch key or in its id")
        return self._render(request, "found", {"runs": runs, "text": text})

    def workflow(self, request: Request) -> Response:
        given, query, run_id = request.path_params["id"], Query(request.query_params), None
        with suppress(InvalidArgument):
            run_id = run_id_of(given)
        if run_id is None:
            return self._found(request, given, query.given)
        is_first_look = not (
            run_id in self._histories or query.given or "x-refresh" in request.headers
        )
        with self._histories.read(run_id) as history:
            if is_first_look and history.saga.version > _FOLDED_AT_ONCE:
                return self._render(request, "workflow", standing(self._engine, history))
            room = Query(QueryParams(request.headers.get("x-refresh", ""))).number("room")
            page = workflow_page(self._engine, history, query, room)
            return self._render(request, "workflow", page)

    def state(self, request: Request) -> Response:
        position = Query(request.query_params).number("at")
        with self._histories.read(run_id_of(request.path_params["id"])) as history:
            state = entry_at(history.timeline(), position).state_after
        return PlainTextResponse(spell(state))

    def error(self, request: Request, error: Exception) -> Response:
        code = 503 if isinstance(error, StoreError) else 400
        code = 404 if isinstance(error, WorkflowNotFound) else code
        page = {"message": str(error), "code": code, "was_sent": request.method == "POST"}
        return self._render(request, "error", page, code)
