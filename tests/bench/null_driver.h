/* null_driver.h: what the do-nothing driver offers beyond CUDA. Find it with dlsym. */
#pragma once
#include <stdint.h>

/* How many allocations have reached the driver. */
uint64_t null_driver_allocations(void);
