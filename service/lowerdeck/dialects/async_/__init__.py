"""The async dialect: tasks and their futures, and the coroutines and runtime calls that they are lowered to."""

from lowerdeck.dialects.async_ import coro, runtime
from lowerdeck.dialects.async_.tasks import (
    AddToGroupOp,
    AwaitAllOp,
    AwaitOp,
    CallOp,
    CreateGroupOp,
    ExecuteOp,
    FuncOp,
    ReturnOp,
    YieldOp,
)
from lowerdeck.dialects.async_.types import GROUP, TOKEN, CoroutineType, Future, ValueType

__all__ = [
    "GROUP",
    "TOKEN",
    "AddToGroupOp",
    "AwaitAllOp",
    "AwaitOp",
    "CallOp",
    "CoroutineType",
    "CreateGroupOp",
    "ExecuteOp",
    "FuncOp",
    "Future",
    "ReturnOp",
    "ValueType",
    "YieldOp",
    "coro",
    "runtime",
]
