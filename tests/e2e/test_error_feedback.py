"""What int8 and powersgd leave out of one step arrives in a later one, at the right size."""

import json

import pytest

from harness import preloaded, require

HOOKS = ["int8", "powersgd"]


@pytest.fixture(scope="module", params=["shm", "two_level"])
def results(start_shared, request):
    has_two_hosts = request.param == "two_level"
    require(root=has_two_hosts)
    # Rank 1, which alone uses a parameter in one case, does not lead its host.
    workers, env = (3, {"HOSTS": "a a b"}) if has_two_hosts else (2, {})
    run = start_shared(preloaded("error_feedback.py", *HOOKS), workers, env=env).wait()
    assert run.metrics.hook_labels("op") == {f"{request.param}_dense_allreduce"}
    assert run.metrics.hook_labels("hook") == set(HOOKS)
    return json.loads(run.log(0).splitlines()[-1])


@pytest.mark.parametrize("used", ["always", "rarely", "on_one_rank"])
@pytest.mark.parametrize("hook", HOOKS)
def test_a_parameters_gradient_arrives_however_rarely_it_is_used(results, hook, used):
    assert results[hook][used] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("hook", HOOKS)
def test_a_64_fold_fall_of_the_loss_scale_does_not_raise_the_error(results, hook):
    before, after = results[hook]["fall"]
    assert 0 < after < 1.5 * before
