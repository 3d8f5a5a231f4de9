"""The routes under /v1/programs. As with a compile, bodies and answers pass through as bytes."""

from fastapi import APIRouter, Request, Response

from lowerdeck.server.exchange import read_json_body, response_of, while_connected
from lowerdeck.server.openapi import documented_body, documented_problems
from lowerdeck.server.service import Service
from lowerdeck.workers.protocol import Reply
from lowerdeck_api import CompileResponse, ExecuteOptions, ProgramInfo, ProgramRequest, ProgramResponse

RUN = "/v1/programs/{id}/run"
POST_PROBLEMS = documented_problems(401, 404, 413, 415, 422, 429, 503, 507)
ID_PROBLEMS = documented_problems(401, 404, 422, 429, 503)


def add_program_routes(router: APIRouter, service: Service) -> None:
    def answer(reply: Reply) -> Response:
        service.metrics.count_answer("worker", reply.outcome)
        return response_of(reply)

    @router.post(
        "/v1/programs",
        response_model=ProgramResponse,
        responses=POST_PROBLEMS,
        openapi_extra=documented_body(ProgramRequest),
    )
    async def load_program(request: Request) -> Response:
        """Compile MLIR once, for many runs. A failure is still a 200, whose `id` is null."""
        with service.admission.admit(request.scope["caller"]) as slot:
            body = await read_json_body(request, slot, service.settings.body_bytes)
            return answer(await while_connected(request, service.programs.load(body, slot.caller)))

    @router.post(
        RUN, response_model=CompileResponse, responses=POST_PROBLEMS, openapi_extra=documented_body(ExecuteOptions)
    )
    async def run_program(request: Request, id: str) -> Response:
        """Call one of its functions, from the program's first state. `device` and `checks` default to its own."""
        with service.admission.admit(request.scope["caller"]) as slot:
            body = await read_json_body(request, slot, service.settings.body_bytes, or_binary=service.takes_binary)
            return answer(await while_connected(request, service.programs.run(id, body, slot.caller)))

    @router.get("/v1/programs/{id}", response_model=ProgramInfo, responses=ID_PROBLEMS)
    async def get_program(request: Request, id: str) -> Response:
        """Its device, its checks and its functions."""
        service.admission.pace(request.scope["caller"])
        record = await service.programs.use(id, request.scope["caller"])
        info = ProgramInfo(id=id, device=record.order.device, checks=record.order.checks)
        head = info.model_dump_json(exclude={"signatures"})[:-1]
        return Response(f'{head},"signatures":{record.signatures}}}', media_type="application/json")

    @router.delete("/v1/programs/{id}", status_code=204, responses=ID_PROBLEMS)
    async def delete_program(request: Request, id: str) -> None:
        """Remove it, and release its blobs. A run that has started goes on."""
        service.admission.pace(request.scope["caller"])
        await service.programs.delete(id, request.scope["caller"])
