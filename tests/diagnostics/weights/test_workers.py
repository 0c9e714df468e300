from diagnostics.weights import workers


def test_workers_are_limited_by_memory_and_by_the_thread_setting(monkeypatch):
    monkeypatch.setattr(workers, "_memory", lambda: 64 << 30)
    assert workers.choose_workers(128, 28672 * 8192) == 4
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert workers.choose_workers(None, 100) == 1
