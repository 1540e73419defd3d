"""The routes of commands. A form that is sent back is planned again, unless it is confirmed."""

from collections.abc import Awaitable, Callable
from typing import Any
from uuid import UUID

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from sagafold.api.arguments import run_id_of
from sagafold.api.command import Command
from sagafold.api.command_options import KINDS
from sagafold.domain.errors import SagafoldError, StoreError, VersionConflict
from sagafold.engine import Engine
from sagafold.inspector.access import Access
from sagafold.inspector.action_page import action_page, confirm
from sagafold.inspector.bulk_page import bulk_page, start_batch
from sagafold.inspector.forms import own_options
from sagafold.inspector.histories import Histories
from sagafold.inspector.query import Query
from sagafold.inspector.rendering import Renderer, root_of

_LARGEST_FORM = 8 * 2**20


def with_form(
    route: Callable[[Request, Query], Response],
) -> Callable[[Request], Awaitable[Response]]:
    """Starlette's own reading of a form would need one more package, for uploads."""

    async def read_and_call(request: Request) -> Response:
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > _LARGEST_FORM:
                raise HTTPException(413)
        form = Query(QueryParams(bytes(body) if request.method == "POST" else b""))
        if form.text("confirm") and not request.scope["sagafold.access"].may_steer:
            raise HTTPException(403, "You may read, but not steer.")
        return await run_in_threadpool(route, request, form)

    return read_and_call


class Steering:
    def __init__(
        self, engine: Engine, histories: Histories, renderer: Renderer, store: list[str]
    ) -> None:
        self._engine, self._histories = engine, histories
        self._renderer, self._store = renderer, store

    def one(self, request: Request, form: Query) -> Response:
        kind, run_id = _kind(request), run_id_of(request.path_params["id"])
        access: Access = request.scope["sagafold.access"]
        problem = None
        if request.method != "POST":
            form = Query(request.query_params)
        elif form.text("confirm"):
            try:
                shown = confirm(self._engine, UUID(run_id), kind, form, access)
                return RedirectResponse(f"{root_of(request)}/workflows/{shown}", 303)
            except StoreError:
                raise
            except SagafoldError as refusal:
                problem = refusal
        with self._histories.read(run_id) as history:
            page = action_page(self._engine, history.timeline(), kind, form, access, self._store)
            return self._form(request, "action", form, page, problem)

    def many(self, request: Request, form: Query) -> Response:
        kind, query, problem = _kind(request), Query(request.query_params), None
        access: Access = request.scope["sagafold.access"]
        if not kind.is_repair:
            raise HTTPException(404)
        if form.text("confirm"):
            try:
                news = start_batch(self._engine, kind, query, form, access)
                return self._renderer.stream(request, "batch", {"kind": kind, "news": news})
            except StoreError:
                raise
            except SagafoldError as refusal:
                problem = refusal
        page = bulk_page(self._engine, kind, query, form, access, self._store)
        return self._form(request, "bulk", form, page, problem)

    def _form(
        self,
        request: Request,
        name: str,
        form: Query,
        page: dict[str, Any],
        problem: SagafoldError | None,
    ) -> Response:
        kind = _kind(request)
        page |= {
            "kind": kind,
            "options": {option.name: option for option in own_options(kind)},
            "form": form,
            "problem": problem,
            "has_moved": isinstance(problem, VersionConflict),
        }
        return self._renderer.page(request, name, page, 409 if problem else 200)


def _kind(request: Request) -> type[Command]:
    if request.path_params["verb"] not in KINDS:
        raise HTTPException(404)
    return KINDS[request.path_params["verb"]]
