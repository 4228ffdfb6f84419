import pytest
import torch

from monai_ext.inference.threads import share_out


@pytest.fixture(autouse=True)
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(("count", "threads_each"), [(2, 3), (50, 1)])
def test_each_index_is_done_once_and_the_thread_count_returns(count, threads_each):
    done = []

    def work(indices):
        done.extend((index, torch.get_num_threads()) for index in indices)

    share_out(work, count, device=torch.device("cpu"))
    assert sorted(done) == [(index, threads_each) for index in range(count)]
    assert torch.get_num_threads() == 3


def test_a_workers_error_is_raised():
    with pytest.raises(ZeroDivisionError):
        share_out(lambda indices: [1 / i for i in indices], 9, device=torch.device("cpu"))
