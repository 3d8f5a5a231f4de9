"""Happens-before between asynchronous gpu ops and the host, by vector clocks.

The cpu device runs each op at once, in the order of the program. An access races with an earlier one unless the host
has waited for the earlier one's op, or the running op depends on it through tokens.
"""

from __future__ import annotations

from typing import NamedTuple

from lowerdeck.codegen.checker_abi import HOST, Access

Clock = dict[int, int]
"""For each chain, the number of its last op that is known to be done."""

_STAGING = 1  # the state of an exempt byte; 0 is that of an untouched one
_KINDS = int(Access.WRITE | Access.ATOMIC)
_MAX_TOUCHES = 64  # remembered for one byte, so that many concurrent readers take linear time


class Task(NamedTuple):
    """One execution of an asynchronous op. The tasks of a chain are totally ordered."""

    chain: int
    number: int
    place: int


class Touch(NamedTuple):
    task: Task
    how: int
    place: int


class Streams:
    def __init__(self) -> None:
        self.running: Task | None = None
        self._clock: Clock = {}  # of the running task, or of the next one while its dependencies are declared
        self._tokens: list[Clock] = [{}]
        self._lengths: list[int] = []  # of each chain
        self._awaited: list[int] = []  # the host's clock
        self._unawaited = 0
        self._states: list[tuple[Touch, ...]] = [(), ()]
        self._numbers: dict[tuple[Touch, ...], int] = {}  # of the states that the running task has made

    @property
    def in_flight(self) -> bool:
        return self._unawaited > 0

    def depend(self, token: int) -> None:
        for chain, number in self._tokens[token].items():
            if number > max(self._clock.get(chain, 0), self._awaited[chain]):
                self._clock[chain] = number

    def begin(self, place: int) -> None:
        """Starts a task. To keep clocks small, it extends a chain whose last task it depends on, if there is one."""
        lengths = self._lengths
        chain = next((chain for chain, number in self._clock.items() if number == lengths[chain]), len(lengths))
        if chain == len(lengths):
            lengths.append(0)
            self._awaited.append(0)
        lengths[chain] += 1
        self._unawaited += 1
        self._clock[chain] = lengths[chain]
        self.running = Task(chain, lengths[chain], place)

    def end(self) -> int:
        """Returns the task's token."""
        self._tokens.append(self._clock)
        self.running, self._clock, self._numbers = None, {}, {}
        return len(self._tokens) - 1

    def wait(self, token: int) -> None:
        for chain, number in self._tokens[token].items():
            done = max(number - self._awaited[chain], 0)
            self._awaited[chain] += done
            self._unawaited -= done
        self._tokens[token] = self._tokens[0]

    def conflict(self, state: int, how: int) -> Touch | None:
        """An earlier access, among those of `state`, that races with this one."""
        kind = how & _KINDS
        unordered = (touch for touch in self._states[state] if not self._is_ordered(touch.task))
        return next((touch for touch in unordered if kind == Access.WRITE or touch.how != kind), None)

    def next_state(self, state: int, how: int, place: int, who: int) -> int:
        """The state of a byte after an access that does not race."""
        task = self.running
        if task is None or state == _STAGING:  # A synchronous access precedes all that comes after it.
            return state
        if who == HOST and how & Access.WRITE and not how & (Access.BY_DRIVER | Access.FREE):
            return _STAGING  # The op's lowering passes a value through this slot, and the runtime copies it at once.
        kind = how & _KINDS
        kept = [touch for touch in self._states[state] if not self._is_superseded(touch, kind)]
        touches = (*kept[-_MAX_TOUCHES:], Touch(task, kind, place))
        if touches not in self._numbers:
            self._numbers[touches] = len(self._states)
            self._states.append(touches)
        return self._numbers[touches]

    def _is_awaited(self, task: Task) -> bool:
        return task.number <= self._awaited[task.chain]

    def _is_ordered(self, task: Task) -> bool:
        return self._is_awaited(task) or task.number <= self._clock.get(task.chain, 0)

    def _is_superseded(self, touch: Touch, kind: int) -> bool:
        """Whether anything that races with `touch` would also race with the running task's access."""
        return self._is_awaited(touch.task) or (self._is_ordered(touch.task) and kind in (Access.WRITE, touch.how))
