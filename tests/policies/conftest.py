import copy
from functools import partial

import pytest

from tests.policies.cases import POLICY_FACTORIES, get_trained_policy


@pytest.fixture(params=POLICY_FACTORIES)
def name(request):
    return request.param


@pytest.fixture
def create_policy(name):
    return partial(POLICY_FACTORIES[name], seed=0)


@pytest.fixture
def policy(name):
    return copy.deepcopy(get_trained_policy(name))
