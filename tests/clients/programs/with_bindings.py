"""NVIDIA's cuda-bindings, which finds the driver with cuGetProcAddress."""

import numpy
from cuda.bindings import driver
from rounds import pause, round_trips


def checked(result):
    assert result[0] == driver.CUresult.CUDA_SUCCESS, result[0]
    return result[-1]


def upload(data):
    buffer = checked(driver.cuMemAlloc(data.size))
    checked(driver.cuMemcpyHtoD(buffer, data, data.size))
    return buffer


def download(buffer, size):
    data = numpy.empty(size, numpy.uint8)
    checked(driver.cuMemcpyDtoH(data, buffer, size))
    checked(driver.cuMemFree(buffer))
    return data


checked(driver.cuInit(0))
device = checked(driver.cuDeviceGet(0))
checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(device))))
round_trips(upload, download)
print(driver.cuMemAlloc(1 << 42)[0].name, driver.cuMemAlloc(0)[0].name)
pause()
checked(driver.cuDevicePrimaryCtxRelease(device))
