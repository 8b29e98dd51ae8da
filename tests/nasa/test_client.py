import pytest

from nasa.client import Client, ServiceError


def test_the_client_lists_cancels_and_deletes(service, tiny):
    with Client(service.url) as client:
        dataset = client.upload([{"question": "Is it?"}])
        job = client.submit("decide", str(tiny), dataset.id, priority=5)
        with pytest.raises(ServiceError, match="in use") as refusal:
            client.delete(dataset.id)
        assert (refusal.value.status, next(client.jobs()).id, client.cancel(job.id).priority) == (409, job.id, 5)
        with pytest.raises(ServiceError, match="was cancelled"):
            client.wait(job.id)
        client.delete(dataset.id)
        client.delete(job.id)
        assert job.id not in [listed.id for listed in client.jobs()]
