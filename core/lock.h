/* lock.h: a futex mutex that inlines to one atomic each way. Zero-initialise. Not recursive. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define GA_INLINE static inline __attribute__((always_inline))
#define GA_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define GA_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

enum ga_lock_state {
	GA_UNLOCKED,
	GA_LOCKED,
	GA_CONTENDED
};

struct ga_lock {
	_Atomic uint32_t state;
};

void ga_lock_contended(struct ga_lock *lock);
void ga_lock_wake(struct ga_lock *lock);

/* Sleeps briefly, between looks at something that another thread is about to change. */
void ga_nap(void);
/* Monotonic. */
uint64_t ga_clock_ns(void);

GA_INLINE void ga_lock(struct ga_lock *lock)
{
	uint32_t expected = GA_UNLOCKED;

	if (GA_UNLIKELY(!atomic_compare_exchange_strong_explicit(&lock->state, &expected, GA_LOCKED,
								 memory_order_acquire,
								 memory_order_relaxed)))
		ga_lock_contended(lock);
}

GA_INLINE void ga_unlock(struct ga_lock *lock)
{
	if (GA_UNLIKELY(atomic_exchange_explicit(&lock->state, GA_UNLOCKED, memory_order_release) ==
			GA_CONTENDED))
		ga_lock_wake(lock);
}
