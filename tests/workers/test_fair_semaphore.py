import asyncio

from lowerdeck.workers.fair_semaphore import FairSemaphore


def test_callers_are_served_round_robin_despite_cancellation():
    async def play():
        semaphore, order = FairSemaphore(1), []

        async def one(caller):
            await semaphore.acquire(caller)
            order.append(caller)
            await asyncio.sleep(0)
            semaphore.release(caller)

        tasks = [asyncio.create_task(one(caller)) for caller in "aaaabbcd"]
        await asyncio.sleep(0)
        tasks[-1].cancel()
        await asyncio.wait(tasks)
        await one("e")
        return "".join(order)

    assert asyncio.run(play()) == "abcabaae"
