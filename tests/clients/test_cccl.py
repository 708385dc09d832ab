"""Thrust and CUB, compiled by nvcc, and linked with the shared runtime and with the static one."""

import sys

import gputest
from clients import compare


def check(client, requests, hits):
    if len(sys.argv) == 1:
        raise gputest.Skip("needs nvcc")
    for program in sys.argv[1:]:
        compare([program, client], requests, hits)


def test_thrust():
    check("thrust", requests=200, hits=190)


def test_cub():
    check("cub", requests=120, hits=110)


gputest.main(globals())
