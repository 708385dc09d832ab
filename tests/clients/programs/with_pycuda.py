"""PyCUDA, which links the driver and creates a context of its own."""

import numpy
from pycuda import driver
from rounds import pause, round_trips

WIDTH = 128


def upload(data):
    buffer = driver.mem_alloc(data.size)
    driver.memcpy_htod(buffer, data)
    return buffer


def download(buffer, size):
    staging = driver.pagelocked_empty(size, numpy.uint8)
    driver.memcpy_dtoh(staging, buffer)
    return staging


def rows(size, source_pitch, destination_pitch):
    copy = driver.Memcpy2D()
    copy.width_in_bytes, copy.height = WIDTH, size // WIDTH
    copy.src_pitch, copy.dst_pitch = source_pitch, destination_pitch
    return copy


def upload_pitched(data):
    buffer, pitch = driver.mem_alloc_pitch(WIDTH, data.size // WIDTH, 4)
    copy = rows(data.size, WIDTH, pitch)
    copy.set_src_host(data)
    copy.set_dst_device(buffer)
    copy(aligned=True)
    return buffer, pitch


def download_pitched(allocation, size):
    buffer, pitch = allocation
    data = numpy.empty(size, numpy.uint8)
    copy = rows(size, pitch, WIDTH)
    copy.set_src_device(buffer)
    copy.set_dst_host(data)
    copy(aligned=True)
    return data


driver.init()
context = driver.Device(0).make_context()
round_trips(upload, download, rounds=100)
round_trips(upload_pitched, download_pitched, rounds=100)
pause()
context.pop()
context.detach()

context = driver.Device(0).make_context()
round_trips(upload, download, rounds=20)
context.pop()
