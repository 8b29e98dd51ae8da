import gc
import threading
import time
import weakref

from service.inference import gc_tuning
from tests.processes import eventually


def test_old_garbage_is_collected_only_when_the_queue_is_short(monkeypatch):
    class Loop:
        def __init__(self):
            self.me = self

    monkeypatch.setattr(gc_tuning, "_GC_INTERVAL_SECONDS", 0.01)
    idle, before = threading.Event(), gc.get_threshold()
    with gc_tuning.tuned_gc(idle.is_set):
        alive = weakref.ref(loop := Loop())
        gc.collect(1)
        del loop
        kept = [[] for _ in range(500_000)]
        time.sleep(0.05)
        assert alive()
        del kept
        idle.set()
        eventually(lambda: alive() is None, 20)
    gc.unfreeze()
    assert gc.get_threshold() == before
