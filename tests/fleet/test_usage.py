"""A key's limits hold across API servers."""

from server.harness import KEYS, Deployment, bearer, eventually, problem


def test_limits_are_shared_and_a_dead_server_frees_its_slots(gates, threads):
    keys = ",".join(map(":".join, KEYS.items()))
    settings = {"api_keys": keys, "key_concurrency": 2, "key_rate": 10_000, "public": True, "public_rate": 0.01}
    with Deployment("nats", workers=3, **settings) as deployment:
        servers = [deployment.start(), deployment.start()]
        first, second = (server.with_headers(bearer(KEYS["ci"])) for server in servers)
        with first.client, second.client:

            def attempt(**options):
                return second.client.post("/v1/compile", json={"ir": "pid"}, **options)

            def hold(gate):
                """Until the next report, the first server still counts the second's last attempt, and may refuse."""
                while True:
                    held = threads.submit(first.client.post, "/v1/compile", json={"ir": gate.order})
                    eventually(lambda held=held: gate.runs() or held.done())
                    if gate.runs():
                        return held
                    assert held.result().status_code == 429

            held = [hold(gate) for gate in gates[:2]]
            eventually(lambda: attempt().status_code == 429)
            assert "LOWERDECK_KEY_CONCURRENCY" in problem(attempt(), 429)["detail"]
            assert attempt(headers=bearer(KEYS["docs"])).is_success
            gates[0].open()
            held[0].result()
            eventually(lambda: attempt().is_success)

            # A request takes an address's whole burst. Reports keep their order, so it is heard before the next slot.
            assert servers[0].client.get("/v1/info").is_success
            hold(gates[2])
            eventually(lambda: attempt().status_code == 429)
            assert "LOWERDECK_PUBLIC_RATE" in problem(servers[1].client.get("/v1/info"), 429)["detail"]

            first.kill()
            eventually(lambda: attempt().is_success)
        assert "Traceback" not in deployment.logs()
