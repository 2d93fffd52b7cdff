import math

import pytest
import torch

from openset.training.optimiser import make_schedule


@pytest.mark.parametrize(("steps", "warm_up"), [(1, 1), (4, 1), (40, 6)])
def test_the_rate_rises_and_then_falls_along_a_cosine_wherever_it_resumes(steps, warm_up):
    for taken in range(steps):
        optimiser = torch.optim.AdamW([torch.nn.Parameter(torch.zeros(1))], lr=2.0)
        fall = 1 + math.cos(math.pi * (taken - warm_up) / max(1, steps - warm_up))
        expected = 2 * (taken + 1) / warm_up if taken < warm_up else fall
        assert make_schedule(optimiser, steps, taken).get_last_lr() == [pytest.approx(expected)]
