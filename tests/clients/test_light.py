"""Python clients on the driver alone."""

import gputest
from clients import compare, need, python


def test_numba_arrays():
    compare(python("light", "with_numba.py", "arrays"), requests=200, hits=180, pinned_hits=180)


def test_numba_shares_arrays_with_another_process():
    compare(python("light", "with_numba.py", "export"), requests=34, hits=30)


def test_pycuda():
    need("pycuda")
    compare(python("light", "with_pycuda.py"), requests=200, hits=170, pinned_hits=90)


def test_cuda_bindings():
    compare(python("light", "with_bindings.py"), requests=200, hits=190)


gputest.main(globals())
