from types import SimpleNamespace

from rbi.experience.chunk import Origin
from rbi.interfaces import BatchSpec
from rbi.runtime.common.quotas import Quotas, read_quota


def send(quotas, source, number, at):
    quotas.receive(SimpleNamespace(source=source, steps=10, origin=Origin(number=number)), at)


def allowed(quotas):
    return [read_quota(quotas.encode(), source) for source in (0, 1)]


def two_actors(max_lag=0):
    quotas = Quotas(BatchSpec(batch=40, sampler="fresh", max_lag=max_lag), timed=True)
    for source in (0, 1):
        send(quotas, source, 0, at=0)
    return quotas


def test_quotas_cover_just_the_missing_steps():
    for max_lag, expected in ((0, [2, 2]), (1, [4, 4])):
        quotas = two_actors(max_lag)
        for _ in range(2):
            quotas.grant(held_steps=20, now=0)
            assert allowed(quotas) == expected


def test_a_stragglers_quota_goes_to_the_others_and_it_may_rejoin():
    quotas = two_actors()
    quotas.grant(held_steps=20, now=0)
    send(quotas, 0, 1, at=1)
    quotas.drop_stragglers(now=2)
    assert allowed(quotas) == [2, 2]
    quotas.drop_stragglers(now=4)
    quotas.grant(held_steps=30, now=4)
    assert allowed(quotas) == [3, None]
    send(quotas, 1, 1, at=9)
    assert allowed(quotas) == [3, 2]


def test_a_slow_actor_gets_a_smaller_quota():
    quotas = two_actors()
    quotas.grant(held_steps=20, now=0)
    send(quotas, 0, 1, at=1)
    send(quotas, 1, 1, at=2.5)
    quotas.grant(held_steps=0, now=3)
    assert allowed(quotas) == [2 + 3, 2 + 1]
